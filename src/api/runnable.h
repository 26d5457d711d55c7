#pragma once

#include <string_view>

#include "models/decoder_config.h"

namespace zubda {

/// As DecoderConfig::load(), but a classifier or an encoder is refused with the commands that take one.
DecoderConfig load_language_config(const ModelSource& source);

enum class ModelKind { kAny, kLanguage, kEncoder };

/// As resolve_model(), for a command that runs the model: its weights are downloaded only if its config and
/// its tokenizer can be used. A language model that is only timed or planned for needs no tokenizer.
std::unique_ptr<const ModelSource> open_runnable(std::string_view model, ModelKind kind,
                                                 bool needs_tokenizer = true);

}  // namespace zubda
