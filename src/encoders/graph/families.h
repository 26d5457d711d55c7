#pragma once

#include "encoders/graph/builder.h"
#include "encoders/graph/config.h"

// Each adds a model's nodes. For pictures, the first is already there.
namespace zubda::encoders {

void build_resnet(const Config& config, Builder& builder);
void build_timm_resnet(const Config& config, Builder& builder);
void build_vit(const Config& config, Builder& builder);
void build_bert(const Config& config, Builder& builder);
void build_distilbert(const Config& config, Builder& builder);
void build_mpnet(const Config& config, Builder& builder);
void build_roberta(const Config& config, Builder& builder);

}  // namespace zubda::encoders
