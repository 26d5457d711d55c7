#pragma once

#include "engine/quality.h"
#include "quantize/work_cache.h"
#include "store/packed/pack.h"

namespace zubda {

enum class Method { kDynamic, kStatic, kQat };
constexpr std::array<std::string_view, 3> kMethodNames = {"dynamic", "static", "qat"};

struct QuantizeOptions {
  bool has_quality_budget() const { return max_divergence || max_drop; }

  std::optional<uint64_t> max_bytes;
  std::optional<double> max_divergence;
  std::optional<double> max_drop;  ///< The rise in perplexity, as a share.
  std::optional<Method> method;
  std::optional<Path> data;
  size_t calibration_tokens = 12288;
  size_t training_tokens = 65536;
  size_t epochs = 2;
  Path cache;  ///< Empty for the usual place.
  WriteOptions output;
};

struct Candidate {
  Method method;
  uint64_t bytes;
  Quality quality;
  std::optional<double> decode_tokens_per_s;
  std::map<std::string, uint64_t> weights_by_format;
  bool meets_budget;
};

struct QuantizeResult {
  uint64_t weights = 0;
  std::string model_fingerprint;
  std::string text_fingerprint;
  std::vector<Candidate> candidates;
  /// The one that was written; or the nearest, if none meets the budget.
  size_t chosen = 0;
};

/// `options` has at least one budget. Writes the output folder only if a candidate meets the budget.
QuantizeResult quantize(const Path& model, const QuantizeOptions& options);

}  // namespace zubda
