#include "engine/generation_defaults.h"

#include "base/error.h"

namespace zubda {
namespace {

void with_optional_file(const Path& path, const auto& read) {
  const Json json = Json::load_if_there(path);
  read(JsonField(json, path.string()));
}

void add_end_tokens(const JsonField& config, std::vector<TokenId>& tokens) {
  const JsonField field = config["eos_token_id"];
  if (!field.present()) return;
  for (const JsonField& id : field.is<Json::Array>() ? field.items() : std::vector{field}) {
    tokens.push_back(static_cast<TokenId>(id.integer(-1, INT32_MAX)));
  }
}

}  // namespace

void read_sampling_fields(const JsonField& object, SamplingOptions& sampling) {
  sampling.temperature = object["temperature"].number_or(sampling.temperature, 0, kMaxTemperature);
  sampling.top_p = object["top_p"].number_or(sampling.top_p, 0, 1);
  sampling.min_p = object["min_p"].number_or(sampling.min_p, 0, 1);
  sampling.top_k =
      std::max<int64_t>(object["top_k"].integer_or(static_cast<int64_t>(sampling.top_k), -1, INT64_MAX), 0);
  sampling.repeat_penalty = object["repetition_penalty"].number_or(sampling.repeat_penalty,
                                                                   1 / kMaxRepeatPenalty, kMaxRepeatPenalty);
}

GenerationDefaults GenerationDefaults::load(const Path& folder, const Tokenizer& tokenizer) {
  GenerationDefaults defaults;
  with_optional_file(folder / "config.json",
                     [&](const JsonField& config) { add_end_tokens(config, defaults.end_tokens); });
  with_optional_file(folder / "generation_config.json", [&](const JsonField& config) {
    add_end_tokens(config, defaults.end_tokens);
    defaults.samples = config["do_sample"].boolean_or(false);
    SamplingOptions& own = defaults.sampling;
    // A config that samples leaves out top_k when it is transformers' default.
    own.top_k = defaults.samples && !config["top_k"].is_null() ? 50 : 0;
    read_sampling_fields(config, own);
  });
  with_optional_file(folder / "tokenizer_config.json", [&](const JsonField& config) {
    const JsonField token = config["eos_token"];
    const std::string text = (token.is<Json::Object>() ? token["content"] : token).string_or("");
    if (const auto id = tokenizer.find(text); id && !text.empty()) defaults.end_tokens.push_back(*id);
  });
  return defaults;
}

}  // namespace zubda
