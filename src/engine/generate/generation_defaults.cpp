#include "engine/generate/generation_defaults.h"

#include <algorithm>
#include <cmath>

#include "text/tokenizer/rank_files.h"

namespace zubda {
namespace {

/// One token, or a list of them.
std::vector<TokenId> listed_tokens(const JsonField& field) {
  std::vector<TokenId> tokens;
  for (const JsonField& id : field.one_or_many())
    tokens.push_back(static_cast<TokenId>(id.integer(-1, INT32_MAX)));
  return tokens;
}

void add_end_tokens(const JsonField& config, std::vector<TokenId>& tokens) {
  std::ranges::copy(listed_tokens(config["eos_token_id"]), std::back_inserter(tokens));
}

/// Settings of transformers that are not implemented, each with the value at which it does nothing.
void refuse_other_searches(const JsonField& config, bool samples) {
  const auto refuse_unless = [&](const char* key, double neutral) {
    const JsonField field = config[key];
    if (field.is_unset() || ((field.is<double>() || field.is<int64_t>()) && field.number() == neutral))
      return;
    field.refuse(
        "is not supported, and would change the answers; remove it from the file, or from a copy of the "
        "folder");
  };
  for (const char* key : {"num_beams", "num_beam_groups", "guidance_scale", "encoder_repetition_penalty"})
    refuse_unless(key, 1);
  for (const char* key : {"penalty_alpha", "encoder_no_repeat_ngram_size"}) refuse_unless(key, 0);
  for (const char* key : {"constraints", "dola_layers", "exponential_decay_length_penalty", "force_words_ids",
                          "forced_bos_token_id", "forced_eos_token_id", "max_time", "sequence_bias",
                          "token_healing", "watermarking_config"})
    refuse_unless(key, NAN);
  if (!samples) return;
  for (const char* key : {"epsilon_cutoff", "eta_cutoff"}) refuse_unless(key, 0);
  refuse_unless("top_h", NAN);
}

void read_bans(const JsonField& config, GenerationDefaults& defaults) {
  TokenBans& bans = defaults.bans;
  for (const JsonField& word : config["bad_words_ids"].one_or_many()) {
    const std::vector<TokenId> tokens = listed_tokens(word);
    // As in transformers, an end token is never a bad word.
    if (tokens.size() > 1 || (!tokens.empty() && std::ranges::count(defaults.end_tokens, tokens[0]) == 0))
      bans.bad_words.push_back(tokens);
  }
  for (const TokenId token : listed_tokens(config["suppress_tokens"])) bans.bad_words.push_back({token});
  bans.at_beginning = listed_tokens(config["begin_suppress_tokens"]);
  bans.no_repeat_ngram_size = config["no_repeat_ngram_size"].integer_or(0, 0, INT32_MAX);
  bans.min_new_tokens = config["min_new_tokens"].integer_or(0, 0, INT32_MAX);
  if (!config["min_new_tokens"].present()) bans.min_length = config["min_length"].integer_or(0, 0, INT32_MAX);
}

void read_generation(const JsonField& config, GenerationDefaults& defaults) {
  add_end_tokens(config, defaults.end_tokens);
  defaults.samples = config["do_sample"].boolean_or(false);
  refuse_other_searches(config, defaults.samples);
  // A config that samples leaves out top_k when it is transformers' default.
  defaults.sampling.top_k = defaults.samples && !config["top_k"].is_null() ? 50 : 0;
  read_sampling_fields(config, defaults.sampling);
  read_bans(config, defaults);
  for (const JsonField& stop : config["stop_strings"].one_or_many()) {
    if (!stop.string().empty()) defaults.stop_strings.push_back(stop.string());
  }
  if (config["max_new_tokens"].present())
    defaults.max_new_tokens = config["max_new_tokens"].integer(0, INT64_MAX);
  constexpr int64_t kUnchosenLength = 20;  // What transformers saves where nobody has chosen.
  if (const int64_t length = config["max_length"].integer_or(kUnchosenLength, 0, INT64_MAX);
      length != kUnchosenLength)
    defaults.max_length = length;
}

}  // namespace

void read_sampling_fields(const JsonField& object, SamplingOptions& sampling) {
  sampling.temperature = object["temperature"].number_or(sampling.temperature, 0, kMaxTemperature);
  sampling.top_p = object["top_p"].number_or(sampling.top_p, 0, 1);
  sampling.min_p = object["min_p"].number_or(sampling.min_p, 0, 1);
  sampling.typical_p = object["typical_p"].number_or(sampling.typical_p, 0, 1);
  sampling.top_k =
      std::max<int64_t>(object["top_k"].integer_or(static_cast<int64_t>(sampling.top_k), -1, INT64_MAX), 0);
  sampling.repeat_penalty = object["repetition_penalty"].number_or(sampling.repeat_penalty,
                                                                   1 / kMaxRepeatPenalty, kMaxRepeatPenalty);
}

GenerationDefaults GenerationDefaults::load(const ModelSource& source, const Tokenizer& tokenizer) {
  GenerationDefaults defaults;
  // Older models keep these settings in config.json.
  const bool has_own_file = source.has("generation_config.json");
  if (has_own_file) add_end_tokens(source.config(), defaults.end_tokens);
  read_generation(has_own_file ? source.json("generation_config.json") : source.config(), defaults);
  add_end_tokens(source.config()["text_config"], defaults.end_tokens);
  const JsonField token = source.json("tokenizer_config.json")["eos_token"];
  const std::string text = (token.is<Json::Object>() ? token["content"] : token).string_or("");
  const auto add_named = [&](std::string_view name) {
    if (const auto id = tokenizer.find(name); id && !name.empty()) defaults.end_tokens.push_back(*id);
  };
  add_named(text);
  if (tokenization::uses_tekken(source)) add_named("</s>");
  // Harmony's turn ends with an answer or with a call. Some copies of gpt-oss name only the first.
  if (tokenizer.find("<|return|>") && tokenizer.find("<|channel|>")) {
    add_named("<|return|>");
    add_named("<|call|>");
  }
  return defaults;
}

}  // namespace zubda
