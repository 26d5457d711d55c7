#include <algorithm>
#include <set>

#include "store/gguf/configs.h"
#include "store/gguf/settings.h"

namespace zubda::gguf {
namespace {

/// A file records only one of its model's end tokens, so llama.cpp also knows them by their texts.
constexpr std::string_view kEndTexts[] = {"<|im_end|>", "<|endoftext|>",   "<|end_of_text|>",
                                          "<|eot_id|>", "<|eom_id|>",      "<|eot|>",
                                          "<|end|>",    "<end_of_turn>",   "<end_of_utterance>",
                                          "<|return|>", "<|call|>",        "<｜end▁of▁sentence｜>",
                                          "<turn|>",    "<|tool_response>"};
/// In some vocabularies these are ordinary text, so they count only as control tokens.
constexpr std::string_view kControlEndTexts[] = {"</s>", "<eos>", "<EOT>", "[EOT]", "[EOS]"};

Json end_tokens(const Header& header) {
  std::set<int64_t> ids;
  for (const char* kind : {"eos", "eot", "eom"}) {
    const Field id = header[fmt::format("tokenizer.ggml.{}_token_id", kind)];
    if (id.present() && id.integer(-1, UINT32_MAX) >= 0 && id.number() <= INT32_MAX)
      ids.insert(id.integer(0, INT32_MAX));
  }
  const Field listed = header["tokenizer.ggml.tokens"];
  const Field typed = header["tokenizer.ggml.token_type"];
  const auto texts = listed.present() ? listed.strings() : std::vector<std::string_view>();
  const auto types = typed.present() ? typed.numbers() : std::vector<double>();
  constexpr double kControlType = 3;
  for (size_t id = 0; id < texts.size(); ++id) {
    // Where <|return|> ends an answer, <|end|> only ends one of its messages.
    if (texts[id] == "<|end|>" && std::ranges::count(texts, "<|return|>") != 0) continue;
    const bool is_control = id < types.size() && types[id] == kControlType;
    if (std::ranges::count(kEndTexts, texts[id]) != 0 ||
        (is_control && std::ranges::count(kControlEndTexts, texts[id]) != 0))
      ids.insert(static_cast<int64_t>(id));
  }
  return Json::Array(ids.begin(), ids.end());
}

}  // namespace

Json generation_config(const Header& header) {
  Json::Object config = {{"eos_token_id", end_tokens(header)}};
  Settings sampling(header, "general.sampling");
  // The converter drops do_sample, but only a model that asks to be sampled has these.
  bool samples = false;
  for (const auto& [key, name] :
       {std::pair("temp", "temperature"), {"top_k", "top_k"}, {"top_p", "top_p"}, {"min_p", "min_p"}}) {
    if (!sampling[key].present()) continue;
    config.emplace_back(name, sampling.number(key));
    samples = true;
  }
  config.emplace_back("do_sample", samples && sampling.number_or("temp", 1) != 0);
  if (const double penalty = sampling.number_or("penalty_repeat", 1);
      sampling.number_or("penalty_last_n", -1) != 0 && penalty != 1) {
    sampling.require("penalty_last_n", {-1});
    config.emplace_back("repetition_penalty", penalty);
  }
  sampling.require("mirostat", {0});
  sampling.require("xtc_probability", {0});
  sampling.refuse_unread({"mirostat_", "xtc_threshold"});

  if (const Field banned = header["tokenizer.ggml.suppress_tokens"]; banned.present()) {
    const std::vector<double> ids = banned.numbers();
    config.emplace_back("suppress_tokens", Json::Array(ids.begin(), ids.end()));
  }
  return config;
}

}  // namespace zubda::gguf
