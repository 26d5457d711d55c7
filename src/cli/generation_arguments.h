#pragma once

#include "cli/command_line.h"
#include "engine/generate.h"
#include "engine/generation_defaults.h"

namespace zubda::cli {

/// How an answer is sampled and where it ends.
class GenerationArguments {
 public:
  void declare(Arguments& arguments);
  /// The model's defaults, with whatever the user gave in their place.
  GenerationOptions over(const GenerationDefaults& defaults) const;

 private:
  size_t max_tokens_ = SIZE_MAX;
  std::optional<double> temperature_;
  std::optional<size_t> top_k_;
  std::optional<double> top_p_;
  std::optional<double> min_p_;
  std::optional<double> repeat_penalty_;
  std::optional<uint64_t> seed_;
  std::vector<std::string> stops_;
};

}  // namespace zubda::cli
