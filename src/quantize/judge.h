#pragma once

#include "engine/quality.h"
#include "engine/runtime.h"
#include "quantize/corpus.h"

namespace zubda {

/// Compares weight files with the original on held-out text, a layer at a time, scoring the second half of
/// each sequence.
class Judge {
 public:
  /// The original and a candidate may each hold `room` bytes of weights.
  Judge(const ModelTensors& original, const DecoderConfig& config, const Algebra& algebra,
        std::vector<Tokens> sequences, const WorkCache& model_cache, uint64_t room);

  Quality compare(const Path& candidate);

 private:
  const Algebra& algebra_;
  std::vector<Tokens> sequences_;
  uint64_t room_;
  LayeredModel original_;
  std::vector<Dense> expected_;  ///< The original's last hidden states.
};

/// Judge::compare(), for an original whose last hidden states on the sequences are `expected`. Of its
/// matrices, only the head is read.
Quality compare_with(LayeredModel& original, std::span<const Dense> expected, const Algebra& algebra,
                     std::span<const Tokens> sequences, const Path& candidate, uint64_t room);

/// Tokens per second of one sequence; nothing if the model does not fit in memory.
std::optional<double> measure_decoding(const Path& candidate, const DecoderConfig& config, Runtime& runtime);

}  // namespace zubda
