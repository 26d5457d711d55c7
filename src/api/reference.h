#pragma once

#include "api/model_setup.h"

namespace zubda::api {

/// The model that another is scored against: lossless, on the CPU, and out of that one's budget. Between
/// settle_memory() and loading that one.
std::unique_ptr<Engine> load_reference(const std::string& name, ModelSetup& model, const OpenedModel& opened);

}  // namespace zubda::api
