#include "store/support_files.h"

#include <algorithm>
#include <array>

namespace zubda {
namespace {

constexpr std::array kSupportFiles = {"config.json",
                                      "generation_config.json",
                                      "preprocessor_config.json",
                                      "tokenizer.json",
                                      "tokenizer_config.json",
                                      "special_tokens_map.json",
                                      "chat_template.jinja",
                                      "chat_template.json",
                                      "modules.json",
                                      "sentence_bert_config.json",
                                      "sentence_roberta_config.json",
                                      "sentence_distilbert_config.json",
                                      "config_sentence_transformers.json"};
/// tokenizer.json holds all that these do.
constexpr std::array kOlderTokenizerFiles = {"vocab.json", "merges.txt", "vocab.txt", "tokenizer.model",
                                             "added_tokens.json"};

}  // namespace

std::vector<std::string> choose_support_files(std::span<const std::string> names) {
  const auto is_listed = [&](std::string_view name) { return std::ranges::find(names, name) != names.end(); };
  std::vector<std::string> chosen;
  const auto add_if_there = [&](const char* file) {
    if (is_listed(file)) chosen.emplace_back(file);
  };
  std::ranges::for_each(kSupportFiles, add_if_there);
  if (!is_listed("tokenizer.json")) std::ranges::for_each(kOlderTokenizerFiles, add_if_there);
  if (is_listed(kPoolingFolder)) chosen.emplace_back(kPoolingConfig);
  return chosen;
}

}  // namespace zubda
