#pragma once

#include "api/model_setup.h"
#include "encoders/running/session.h"

namespace zubda::api {

constexpr std::string_view kEncoders = "classifiers and text encoders";
constexpr std::string_view kLanguageModels = "language models";

/// Downloads it if need be, and rounds its weights as `setup.engine.weights` asks.
encoders::Model open_encoder(ModelSetup& setup);
/// One that runs beside another model, as it is stored.
encoders::Model open_encoder(const std::string& name, const encoders::Description& description = {});
/// For a session that has the budget to itself. Reserves what the process holds now, and `more_bytes`.
encoders::SessionOptions settle_session(ModelSetup& setup, uint64_t more_bytes = 0);
/// The node of its labels' logits. An error if it has none.
size_t logits_node(const encoders::Model& opened, const std::string& model);

}  // namespace zubda::api
