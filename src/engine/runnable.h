#pragma once

#include <string_view>

#include "base/file.h"

namespace zubda {

enum class ModelKind { kAny, kLanguage, kNet };

/// As resolve_model(), for a command that runs the model: its weights are downloaded only if its config and
/// its tokenizer can be used. A language model that is only timed or planned for needs no tokenizer.
Path resolve_runnable(std::string_view model, ModelKind kind, bool needs_tokenizer = true);

}  // namespace zubda
