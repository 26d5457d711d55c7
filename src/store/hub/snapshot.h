#pragma once

#include "store/hub/model_name.h"
#include "store/resolve_model.h"

namespace zubda::hub {

/// The model's folder in the cache, with all of `parts` in it; or its GGUF file there, or the first part.
Path obtain_snapshot(const ModelName& name, ModelParts parts, const EarlyCheck& check);

}  // namespace zubda::hub
