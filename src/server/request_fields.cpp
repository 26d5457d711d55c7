#include "server/request_fields.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/words.h"
#include "store/base64.h"

namespace zubda::server {
namespace {

constexpr size_t kMaxFields = 256;

/// Fields that change the result somewhere, by the values at which they do not. "unset" is false or empty.
constexpr std::pair<const char*, const char*> kSettings[] = {
    {"unset",
     // OpenAI's and Anthropic's, which each route takes only in its own dialect.
     "audio background best_of chat_template_kwargs container context_management conversation dimensions "
     "echo "
     "function_call functions include input instructions logit_bias logprobs max_completion_tokens "
     "max_output_tokens max_tokens mcp_servers messages moderation output_config output_format "
     "previous_response_id prompt reasoning reasoning_effort response_format seed stop stop_sequences stream "
     "suffix "
     "system temperature text thinking tools "
     // vLLM's and SGLang's.
     "add_special_tokens allowed_token_ids bad_words cache_salt chat_template continue_final_message "
     "custom_logit_processor documents ebnf guided_choice guided_grammar guided_json guided_regex "
     "guided_whitespace_pattern ignore_eos include_stop_str_in_output logits_processors logprob_token_ids "
     "lora_path no_stop_trim prompt_embeds prompt_logprobs regex repetition_detection return_hidden_states "
     "return_prompt_text return_token_ids return_token_strs return_tokens_as_token_ids stop_regex "
     "stop_token_ids "
     "structural_tag structured_outputs task text_pair thinking_token_budget truncate_prompt_tokens "
     "truncation_side use_beam_search vllm_xargs watermarking "
     // llama.cpp's, Ollama's, and those of transformers and its servers.
     "bad_words_ids output_dimension sampling_params stop_strings suppress_tokens system_prompt truncate_dim "
     "grammar grammar_lazy grammar_triggers image_data images input_type instruction json_schema lora "
     "max_length max_new_tokens max_seq_length options parameters pooling post_sampling_probs prompt_name "
     "function_to_apply raw raw_scores response_fields return_tokens samplers template think format "
     "truncation_direction with_pieces"},
    {"0",
     "adaptive_target dry_multiplier dynatemp_range epsilon_cutoff eta_cutoff frequency_penalty min_keep "
     "min_new_tokens min_p min_tokens mirostat mirostat_mode n_indent n_probs no_repeat_ngram_size "
     "penalty_alpha "
     "presence_penalty smoothing_factor t_max_predict_ms top_a top_k top_logprobs top_n_sigma "
     "xtc_probability"},
    {"-1", "adaptive_target n_predict repeat_last_n seed t_max_predict_ms top_k top_n_sigma"},
    {"1",
     "best_of guidance_scale length_penalty n n_cmpl num_beams repeat_penalty repetition_penalty tfs tfs_z "
     "top_p "
     "typ_p typical_p"},
    {"null", "web_search_options"},  // Even an empty object asks for a search.
    {"2", "embd_normalize"},
    {"true",
     "activation softmax add_generation_prompt do_sample include_reasoning normalize parse_special "
     "separate_reasoning "
     "skip_special_tokens spaces_between_special_tokens use_activation"},
    {"[\"text\"]", "modalities"},
    {"\"auto\"", "reasoning_format"},
    {"\"deepseek\"", "reasoning_format"},
    {"\"auto\"", "tool_choice"},
    {"\"none\"", "tool_choice"},
    {"\"medium\"", "verbosity"},
    {"\"float32\"", "embed_dtype"},
    {"\"native\"", "endianness"},
};

using NeutralValues = std::multimap<std::string_view, std::string_view>;

const NeutralValues& neutral_values() {
  static const NeutralValues all = [] {
    NeutralValues values;
    for (const auto& [value, keys] : kSettings) {
      for (const std::string_view key : split(keys, ' ')) values.emplace(key, value);
    }
    return values;
  }();
  return all;
}

bool has_value(const JsonField& field, std::string_view value) {
  if (value == "unset") return field.is_unset();
  return field.is<double>() ? to_number(value) == field.number() : field.json().dump() == value;
}

/// Whether `typed` is `name` in another letter case, with other separators, or with one slip in a long name.
bool is_slip_for(std::string_view typed, std::string_view name) {
  const auto normalized = [](std::string_view word) {
    std::string kept = lower_case(word);
    std::erase_if(kept, [](char letter) { return letter == '_' || letter == '-'; });
    return kept;
  };
  const std::string one = normalized(typed);
  const std::string other = normalized(name);
  if (one == other) return true;
  constexpr size_t kShortestWithSlips = 6;
  if (std::min(one.size(), other.size()) < kShortestWithSlips) return false;
  const auto [here, there] = std::ranges::mismatch(one, other);
  std::string_view left(here, one.end());
  std::string_view right(there, other.end());
  for (; !left.empty() && !right.empty() && left.back() == right.back(); right.remove_suffix(1))
    left.remove_suffix(1);
  return std::max(left.size(), right.size()) == 1 ||
         (left.size() == 2 && right.size() == 2 && left[0] == right[1] && left[1] == right[0]);
}

}  // namespace

RequestFields::RequestFields(const Json& body) : body_(body, "the request") {
  if (body_.object().size() > kMaxFields) body_.refuse(fmt::format("may have {} fields", kMaxFields));
  (*this)["model"].string_or("");
}

JsonField RequestFields::operator[](std::string_view key) const {
  read_.emplace(key);
  return body_[key];
}

JsonField RequestFields::one_of(std::initializer_list<const char*> keys) const {
  const char* chosen = *keys.begin();
  for (const char* key : keys) {
    const JsonField field = (*this)[key];
    if (!field.present() || key == chosen) continue;
    if (body_[chosen].present() && body_[chosen].json().dump() != field.json().dump())
      field.refuse(fmt::format("disagrees with {}; give one of them", chosen));
    chosen = key;
  }
  return body_[chosen];
}

const JsonField& RequestFields::with(std::initializer_list<const char*> keys) const {
  read_.insert(keys.begin(), keys.end());
  return body_;
}

void RequestFields::allow_only(std::string_view key, const Json& value) const {
  if (const JsonField field = (*this)[key]; field.present() && !has_value(field, value.dump()))
    field.refuse(fmt::format("is supported here only as {}; leave it out", value.dump()));
}

void RequestFields::refuse_unread() const {
  for (const Json::Member& member : body_.object()) {
    const std::string& key = member.first;
    const JsonField field = body_[key];
    if (read_.contains(key) || !field.present()) continue;
    const auto [first, last] = neutral_values().equal_range(key);
    if (first != last) {
      if (std::none_of(first, last, [&](const auto& entry) { return has_value(field, entry.second); }))
        field.refuse("is not supported on this route, and would change the result; leave it out");
      continue;
    }
    const auto meant =
        std::ranges::find_if(read_, [&](const std::string& name) { return is_slip_for(key, name); });
    if (meant != read_.end()) field.refuse(fmt::format("is not a field; did you mean {}?", *meant));
  }
}

std::string picture_of(const JsonField& input) {
  std::optional<std::string> bytes = from_base64(input.string());
  if (!bytes)
    input.refuse(
        "must be a picture in base64, or a data: URL of one; the server fetches no URL and opens no path");
  return *std::move(bytes);
}

void refuse_fields(const JsonField& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (!object[key].is_unset()) object[key].refuse("is not supported; leave it out");
  }
}

}  // namespace zubda::server
