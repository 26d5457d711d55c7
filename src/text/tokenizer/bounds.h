#pragma once

#include <cstddef>
#include <cstdint>

#include "base/error.h"

namespace zubda::tokenization {

/// Of a text at every stage, so that positions fit 32 bits and no chain of steps can fill the memory.
constexpr size_t kMaxTextBytes = size_t{1} << 30;
constexpr int32_t kMaxTokenId = (1 << 22) - 1;
/// Bounds the work at each position of the text.
constexpr size_t kMaxAddedTokenBytes = 1024;
/// Of each kind: normalizers, pre-tokenizers, decoders, post-processors.
constexpr size_t kMaxSteps = 32;

inline void check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes) fail("the text takes more than 1 GiB in the tokenizer; pass it in parts");
}

}  // namespace zubda::tokenization
