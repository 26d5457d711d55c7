#include "cli/generation_arguments.h"

#include <random>

#include "base/error.h"
#include "base/utf8.h"

namespace zubda::cli {

void GenerationArguments::declare(Arguments& arguments) {
  arguments.count("--max-tokens", max_tokens_, 0, UINT32_MAX,
                  "The longest answer. Default: until the context is full");
  arguments.number("--temperature", temperature_, 0, kMaxTemperature,
                   "0 takes the likeliest token. Default: the model's own, else 0");
  arguments.count("--top-k", top_k_, 0, UINT32_MAX, "Sample from the N likeliest tokens; 0 for all");
  arguments.number("--top-p", top_p_, 0, 1, "Sample from the fewest tokens whose probability adds up to X");
  arguments.number("--min-p", min_p_, 0, 1, "Sample from tokens at least X times as likely as the best");
  arguments.number("--repeat-penalty", repeat_penalty_, 1 / kMaxRepeatPenalty, kMaxRepeatPenalty,
                   "Above 1, discourages tokens already in the text");
  arguments.count("--seed", seed_, 0, INT64_MAX, "Makes sampling repeatable");
  arguments.texts("--stop", stops_, "End the answer before this text; may be repeated");
}

GenerationOptions GenerationArguments::over(const GenerationDefaults& defaults) const {
  for (const std::string& stop : stops_) {
    if (stop.empty() || find_invalid_utf8(stop) != std::string::npos)
      fail_usage("--stop must be UTF-8 text, not {}", quote(stop));
  }
  const SamplingOptions& own = defaults.sampling;
  const bool samples = defaults.samples || top_k_ || top_p_ || min_p_;
  GenerationOptions options;
  options.sampling = {.repeat_penalty = repeat_penalty_.value_or(own.repeat_penalty),
                      .temperature = temperature_.value_or(samples ? own.temperature : 0),
                      .top_k = top_k_.value_or(own.top_k),
                      .top_p = top_p_.value_or(own.top_p),
                      .min_p = min_p_.value_or(own.min_p),
                      .seed = seed_ ? *seed_ : std::random_device()()};
  options.max_tokens = max_tokens_;
  options.end_tokens = defaults.end_tokens;
  options.stop_strings = stops_;
  return options;
}

}  // namespace zubda::cli
