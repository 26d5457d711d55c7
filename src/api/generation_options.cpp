#include "api/generation_options.h"

#include <random>

#include "api/option_values.h"
#include "base/error.h"
#include "base/utf8.h"

namespace zubda::api {

GenerationOptions generation_options(const GenerateOptions& asked, const GenerationDefaults& defaults) {
  check_range("--temperature", asked.temperature, 0, kMaxTemperature);
  check_range("--top-p", asked.top_p, 0, 1);
  check_range("--min-p", asked.min_p, 0, 1);
  check_range("--repeat-penalty", asked.repeat_penalty, 1 / kMaxRepeatPenalty, kMaxRepeatPenalty);
  for (const std::string& stop : asked.stop) {
    if (stop.empty() || find_invalid_utf8(stop) != std::string::npos)
      fail_usage("--stop must be UTF-8 text of at least one character, not {}", quote(stop));
  }
  const SamplingOptions& own = defaults.sampling;
  const bool samples = defaults.samples || asked.top_k || asked.top_p || asked.min_p;
  GenerationOptions options;
  options.sampling = {.repeat_penalty = asked.repeat_penalty.value_or(own.repeat_penalty),
                      .temperature = asked.temperature.value_or(samples ? own.temperature : 0),
                      .top_k = asked.top_k.value_or(own.top_k),
                      .top_p = asked.top_p.value_or(own.top_p),
                      .min_p = asked.min_p.value_or(own.min_p),
                      .typical_p = own.typical_p,
                      .seed = asked.seed ? *asked.seed : std::random_device()()};
  options.max_tokens = asked.max_tokens.value_or(defaults.max_new_tokens);
  options.max_length = defaults.max_length;
  options.bans = defaults.bans;
  options.end_tokens = defaults.end_tokens;
  options.stop_strings = defaults.stop_strings;
  options.stop_strings.insert(options.stop_strings.end(), asked.stop.begin(), asked.stop.end());
  return options;
}

void check_thinking(const ThinkingStyle& style, bool thinking) {
  if (thinking && !style.may_think())
    fail_usage(
        "--thinking cannot be on, since this model's chat template has neither enable_thinking nor "
        "reasoning; leave it out");
}

std::string template_role(const std::string& role) {
  if (role == "developer") return "system";
  if (role != "system" && role != "user" && role != "assistant" && role != "tool")
    fail_usage("a role must be system, developer, user, assistant or tool, not {}", quote(role));
  return role;
}

}  // namespace zubda::api
