#include "store/gguf/text_files.h"

#include <algorithm>
#include <unordered_set>

#include "base/utf8.h"
#include "store/gguf/tokenizer_fields.h"
#include "store/support_files.h"
#include "store/weight_files.h"

namespace zubda::gguf {
namespace {

/// By file: the key that holds its template.
std::map<std::string, std::string> template_keys(const Header& header) {
  constexpr std::string_view kNamed = "tokenizer.chat_template.";
  std::map<std::string, std::string> keys;
  for (const std::string& key : header.keys()) {
    if (key == "tokenizer.chat_template") keys["chat_template.jinja"] = key;
    if (!key.starts_with(kNamed)) continue;
    const std::string file = "additional_chat_templates/" + key.substr(kNamed.size()) + ".jinja";
    if (is_additional_template(file) && stays_inside_folder(file)) keys[file] = key;
  }
  return keys;
}

std::string write_tokenizer(const Header& header) {
  TokenizerFields fields(header);
  Json::Object vocabulary;
  std::unordered_set<std::string_view> known;
  for (size_t id = 0; id < fields.tokens.size(); ++id) {
    if (fields.tokens[id].empty()) continue;
    if (!known.insert(fields.tokens[id]).second) fields.refuse_repeated(fields.tokens[id]);
    vocabulary.emplace_back(fields.tokens[id], id);
  }
  std::vector<std::pair<std::string_view, std::string_view>> merges;
  fields.for_each_merge([&](std::string_view left, std::string_view right) {
    if (known.contains(left) && known.contains(right) && known.contains(std::string(left).append(right)))
      merges.emplace_back(left, right);
  });

  Json::Object& model = *fields.steps.back().second.get_if<Json::Object>();
  model.emplace_back("vocab", std::move(vocabulary));
  if (fields.scores.empty()) {
    model.emplace_back("merges", Json::generated(merges.size(), [&](size_t index) {
                         return Json(Json::Array{merges[index].first, merges[index].second});
                       }));
  } else {
    model.emplace_back("scores", Json::generated(fields.scores.size(), [&](size_t id) {
                         return Json(static_cast<double>(fields.scores[id]));
                       }));
  }
  return Json(std::move(fields.steps)).dump();
}

std::string write_tokenizer_config(const Header& header) {
  constexpr std::pair<const char*, const char*> kRoles[] = {
      {"bos", "bos_token"},       {"eos", "eos_token"},     {"unknown", "unk_token"},
      {"seperator", "sep_token"}, {"padding", "pad_token"}, {"mask", "mask_token"}};
  const std::vector<std::string_view> tokens = header[kTokensKey].strings();
  Json::Object config;
  for (const auto& [role, name] : kRoles) {
    if (const std::optional<size_t> id = special_token_id(header, role))
      config.emplace_back(name, repair_utf8(tokens[*id]));
  }
  return Json(std::move(config)).dump(2);
}

}  // namespace

std::vector<std::string> text_file_names(const Header& header) {
  std::vector<std::string> names;
  if (header[kTokensKey].present()) names = {"tokenizer.json", "tokenizer_config.json"};
  for (const auto& [file, key] : template_keys(header)) names.push_back(file);
  return names;
}

bool has_text_file(const Header& header, const Path& file) {
  return std::ranges::count(text_file_names(header), file.string()) != 0;
}

std::optional<std::string> text_file(const Header& header, const Path& file) {
  if (!has_text_file(header, file)) return std::nullopt;
  if (file == "tokenizer.json") return write_tokenizer(header);
  if (file == "tokenizer_config.json") return write_tokenizer_config(header);
  return std::string(header[template_keys(header).at(file.string())].string());
}

}  // namespace zubda::gguf
