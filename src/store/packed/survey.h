#pragma once

#include <map>

#include "store/packed/original_files.h"

namespace zubda {

/// What there is to gain on some weights.
struct Footprint {
  uint64_t tensors = 0;
  uint64_t weights = 0;
  uint64_t bytes = 0;
  uint64_t packed_bytes = 0;
  uint64_t archive_bytes = 0;
  /// The entropy of the values, with one table for each tensor (for F32, one for each half of the value).
  /// Types that are not BF16, F16, F32 or FP8 count as they are.
  double floor_bits = 0;

  void add(const Footprint& other);
};

/// How often each value of the exponent field occurs.
struct Exponents {
  size_t distinct() const;
  double entropy_bits() const;
  double top_share(size_t count) const;

  int bias = 0;
  std::vector<uint64_t> counts;  ///< Empty for types without exponents.
};

struct TensorSurvey {
  const OriginalFile* file;
  const TensorInfo* info;
  Footprint footprint;
};

/// The scales and zero points of quantized safetensors count under the type of their codes.
struct TypeSurvey {
  Footprint footprint;
  bool quantized = false;  ///< Blocks, or codes with scales.
  Exponents exponents;
  uint64_t bf16_valued_weights = 0;  ///< In F32 tensors whose low halves are all zero.
};

struct Survey {
  /// Reads every weight, and runs both encoders without writing anything.
  static Survey take(const OriginalFiles& source, size_t threads);

  /// The floating-point type with the most weights, unless a type of blocks or integer codes has more.
  std::optional<DType> main_type() const;

  const gguf::Header* metadata = nullptr;  ///< Of a GGUF model.
  bool joins_codes = false;  ///< Whether packing lays out quantized safetensors for the kernels.
  std::vector<TensorSurvey> tensors;
  std::map<DType, TypeSurvey> types;
  /// Its sizes are those of whole files, with headers, index and padding.
  Footprint total;
};

}  // namespace zubda
