#pragma once

#include "base/json_field.h"
#include "models/decoder_config.h"

namespace zubda {

// Limits on a config's sizes, well above any real model's.
constexpr int64_t kMaxVocabulary = 1 << 22;
constexpr int64_t kMaxWidth = 1 << 18;
constexpr int64_t kMaxLayers = 1024;
constexpr int64_t kMaxHeads = 1024;
constexpr int64_t kMaxHeadWidth = 1024;
/// Beyond this, F32 cannot tell positions apart.
constexpr int64_t kMaxPositions = 1 << 24;

DecoderConfig read_llama(const JsonField& config);

}  // namespace zubda
