#pragma once

#include "encoders/graph/builder.h"
#include "encoders/graph/config.h"

// Each adds a model's nodes. For pictures, the first is already there.
namespace zubda::encoders {

void build_resnet(const Config& config, Builder& builder);
void build_convnext(const Config& config, Builder& builder);
void build_mobilenet_v2(const Config& config, Builder& builder);
void build_vit(const Config& config, Builder& builder);
void build_bert(const Config& config, Builder& builder);
void build_distilbert(const Config& config, Builder& builder);
void build_mpnet(const Config& config, Builder& builder);
void build_roberta(const Config& config, Builder& builder);
void build_qwen3(const Config& config, Builder& builder);

/// By the config's `architecture`, which is a name of timm's or torchvision's. The tensors' names tell whose
/// layout they have.
void build_by_architecture(const Config& config, Builder& builder);
/// An error if they do not tell.
std::string architecture_by_names(const ModelTensors& tensors);
// For that. False if the name is not of its family.
bool build_named_resnet(std::string_view name, const Config& config, Builder& builder);
bool build_named_mobile(std::string_view name, const Config& config, Builder& builder);
bool build_named_convnext(std::string_view name, const Config& config, Builder& builder);
bool build_named_vit(std::string_view name, const Config& config, Builder& builder);
/// Whether the name fits one of these shell patterns.
bool is_named(std::string_view name, std::initializer_list<const char*> patterns);

}  // namespace zubda::encoders
