#pragma once

#include "base/names.h"
#include "base/words.h"
#include "engine/quality.h"
#include "quantize/work_cache.h"
#include "store/packed/pack.h"

namespace zubda {

enum class Method { kDynamic, kStatic, kQat };
inline const Names<Method> kMethodNames = {
    {Method::kDynamic, "dynamic"}, {Method::kStatic, "static"}, {Method::kQat, "qat"}};

inline bool has_gguf_name(const Path& file) { return lower_case(file.extension().string()) == ".gguf"; }

struct QuantizeOptions {
  bool writes_gguf() const { return has_gguf_name(output.output); }
  bool has_quality_budget() const { return max_divergence || max_drop; }

  std::optional<uint64_t> max_bytes;
  /// Stands for the `max_bytes` at which the model runs in so much memory, with this context.
  std::optional<uint64_t> fit_bytes;
  std::optional<size_t> context;
  std::optional<double> max_divergence;
  std::optional<double> max_drop;  ///< The rise in perplexity, as a share.
  std::optional<Method> method;
  std::optional<Path> data;
  std::optional<size_t> calibration_tokens;
  size_t training_tokens = 65536;
  size_t epochs = 2;
  Path cache;  ///< Empty for the usual place.
  std::optional<uint64_t> ram;
  WriteOptions output;
  std::string source_name;  ///< As the user gave it.
};

struct Candidate {
  /// False for a model that came from the hub shard by shard with no text to check it on.
  bool is_measured() const { return quality.loss.count() != 0; }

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
  std::optional<uint64_t> max_bytes = {};  ///< As given, or as worked out from `fit_bytes`.
  size_t calibration_tokens = 0;           ///< 0 if no candidate was calibrated.
};

/// `options` has at least one budget. Writes the output only if a candidate meets the budget.
QuantizeResult quantize(const Path& model, const QuantizeOptions& options);

}  // namespace zubda
