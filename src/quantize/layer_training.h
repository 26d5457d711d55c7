#pragma once

#include "quantize/candidate_file.h"

namespace zubda {

/// Trains one layer after another, through the quantizer, to give the original's outputs from the inputs that
/// the quantized layers before it produce. Each finished layer is kept in the cache, and a later run resumes
/// from there.
class LayerTraining {
 public:
  /// `original` has exact weights. The last few sequences only decide whether a layer's training is kept.
  LayerTraining(const Ingredients& ingredients, LayeredModel& original, const Allocation& allocation,
                std::span<const Tokens> sequences, size_t epochs);

  /// `untrained_file` has this allocation, and gives the embedding.
  void run(const Path& untrained_file);
  /// Nothing for a matrix outside the layers.
  std::optional<RoundedMatrix> trained(size_t matrix) const;

 private:
  class Student;

  const Ingredients& from_;
  LayeredModel& original_;
  const Allocation& allocation_;
  std::span<const Tokens> sequences_;
  size_t epochs_;
  WorkCache cache_;
};

}  // namespace zubda
