#pragma once

#include "encoders/quantizing/training.h"
#include "encoders/running/scores.h"
#include "quantize/quantize.h"

namespace zubda::encoders {

struct LadderOptions {
  static constexpr double kUsualDrop = 0.01;

  /// A forced method has a budget only if one is given.
  std::optional<double> budget() const { return method ? max_drop : max_drop.value_or(kUsualDrop); }

  std::optional<double> max_drop;
  std::optional<Method> method;
  std::optional<Path> data;
  std::optional<int> bits;  ///< See Graph::rounding_for().
  Description description;
  TrainingOptions training;
  Path cache;  ///< Empty for the usual place.
  std::optional<uint64_t> ram;
  WriteOptions output;
};

struct Rung {
  std::string method;
  std::string details;
  uint64_t bytes = 0;
  double latency_ms = 0;
  double speedup = 1;  ///< Over the original, timed in alternation with it.
  std::optional<Scores> scores = {};
  bool meets_budget = true;
  std::vector<std::string> float_layers = {};
  int bits = 8;
};

struct LadderResult {
  Rung original;
  std::vector<Rung> rungs;
  /// The one that was written; or the nearest, if none meets the budget.
  size_t chosen = 0;
  Judged judged = Judged::kChoice;
  size_t calibration_items = 0;
  size_t training_items = 0;
  uint64_t data_fingerprint = 0;
  /// Of the chosen rung with the roundings that a runtime adds, by the flag of `export`.
  std::map<std::string, Scores> exports = {};
};

/// Writes the output folder only if a rung meets the budget.
LadderResult climb(const Path& model, const LadderOptions& options);

/// Whether the whole interval of its drop lies on one side of the budget.
bool is_decided(const Rung& rung, const LadderOptions& options);
Json report_json(const LadderResult& result, const LadderOptions& options);
/// The table, and what must be said of the chosen rung.
std::string report_text(const LadderResult& result, const LadderOptions& options);
std::string summarize(const Rung& rung);

}  // namespace zubda::encoders
