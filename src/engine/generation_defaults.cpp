#include "engine/generation_defaults.h"

#include "base/error.h"
#include "base/json_field.h"

namespace zubda {
namespace {

void with_optional_file(const Path& path, const auto& read) {
  std::error_code ignored;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) return;
  const Json json = Json::load(path);
  read(JsonField(json, path.string()));
}

void add_end_tokens(const JsonField& config, std::vector<TokenId>& tokens) {
  const JsonField field = config["eos_token_id"];
  if (!field.present()) return;
  for (const JsonField& id : field.is<Json::Array>() ? field.items() : std::vector{field}) {
    tokens.push_back(static_cast<TokenId>(id.integer(-1, INT32_MAX)));
  }
}

void read_number(const JsonField& field, double lowest, double highest, double& value) {
  value = field.number_or(value);
  if (value < lowest || value > highest) field.refuse(fmt::format("must be from {} to {}", lowest, highest));
}

}  // namespace

GenerationDefaults GenerationDefaults::load(const Path& folder, const Tokenizer& tokenizer) {
  GenerationDefaults defaults;
  with_optional_file(folder / "config.json",
                     [&](const JsonField& config) { add_end_tokens(config, defaults.end_tokens); });
  with_optional_file(folder / "generation_config.json", [&](const JsonField& config) {
    add_end_tokens(config, defaults.end_tokens);
    defaults.samples = config["do_sample"].boolean_or(false);
    SamplingOptions& own = defaults.sampling;
    read_number(config["temperature"], 0, kMaxTemperature, own.temperature);
    read_number(config["top_p"], 0, 1, own.top_p);
    read_number(config["min_p"], 0, 1, own.min_p);
    read_number(config["repetition_penalty"], 1 / kMaxRepeatPenalty, kMaxRepeatPenalty, own.repeat_penalty);
    // A config that samples leaves out top_k when it is transformers' default.
    const int64_t usual_top_k = defaults.samples && !config["top_k"].is_null() ? 50 : 0;
    own.top_k = std::max<int64_t>(config["top_k"].integer_or(usual_top_k, -1, INT32_MAX), 0);
  });
  with_optional_file(folder / "tokenizer_config.json", [&](const JsonField& config) {
    const JsonField token = config["eos_token"];
    const std::string text = (token.is<Json::Object>() ? token["content"] : token).string_or("");
    if (const auto id = tokenizer.find(text); id && !text.empty()) defaults.end_tokens.push_back(*id);
  });
  return defaults;
}

}  // namespace zubda
