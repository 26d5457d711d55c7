#pragma once

#include "encoders/running/session.h"
#include "models/loading/weight_loader.h"

namespace zubda::api {

constexpr std::string_view kEncoders = "classifiers and text encoders";
constexpr std::string_view kLanguageModels = "language models";

/// The bits that this form rounds a classifier's weights to. A usage error if it is not for them.
std::optional<int> encoder_bits(WeightForm form);
/// Downloads it if need be.
encoders::Model open_encoder(const std::string& model, std::optional<int> bits);
/// The node of its labels' logits. An error if it has none.
size_t logits_node(const encoders::Model& opened, const std::string& model);

}  // namespace zubda::api
