#pragma once

#include "encoders/quantizing/calibration.h"
#include "encoders/quantizing/split.h"
#include "quantize/work_cache.h"

namespace zubda::encoders {

struct TrainingOptions {
  size_t steps = 600;
  bool from_labels = false;  ///< Or else from the original's outputs.
};

/// The qat rung. Keeps a checkpoint in `cache`, from which an interrupted run goes on to the same result.
/// `offer` gets the model now and then, and at the end.
void train(const Calibrated& start, bool chooses, const ItemSet& set, const TrainingOptions& options,
           const WorkCache& cache, const Machine& machine, FunctionRef<void(const Graph&)> offer);

}  // namespace zubda::encoders
