#pragma once

#include "base/json.h"
#include "encoders/graph/description.h"
#include "store/packed/pack.h"
#include "zubda/files.h"

namespace zubda::api {

constexpr size_t kMostQuantizingTokens = 1 << 22;
constexpr size_t kMostEpochs = 1000;
constexpr size_t kMostTrainingSteps = 10'000'000;

struct Quantized {
  /// An error, with the nearest result's figures, if nothing was written.
  void require_met() const;

  Json report;
  std::string table;
  std::string summary;  ///< Of the model that was written, or else of the nearest.
  bool met;
  std::string_view budget;  ///< What to raise.
};

/// Takes the ladder that suits the model's kind.
Quantized quantize_any(const std::string& model, const WriteOptions& output, const QuantizeGoal& goal,
                       const encoders::Description& description = {});
/// Writes a language model as it is, and returns the file's length.
uint64_t export_gguf(const std::string& model, const Path& output, bool force);

}  // namespace zubda::api
