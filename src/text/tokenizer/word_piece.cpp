#include "text/tokenizer/word_piece.h"

#include <algorithm>

#include "base/error.h"
#include "base/text_file.h"
#include "base/words.h"
#include "text/tokenizer/unicode.h"

namespace zubda::tokenization {
namespace {

/// A word takes time by the square of its length.
constexpr int64_t kMaxWordCharacters = 4096;

Json added_token(const std::string& content, bool special) {
  return Json::Object{{"content", content},   {"special", special}, {"normalized", !special},
                      {"single_word", false}, {"lstrip", false},    {"rstrip", false}};
}

}  // namespace

bool WordPiece::describes(const JsonField& model) {
  // Older files name no type.
  return model["type"].string_or(model["max_input_chars_per_word"].present() ? "WordPiece" : "") ==
         "WordPiece";
}

WordPiece::WordPiece(const JsonField& model)
    : vocabulary_(model["vocab"]),
      prefix_(model["continuing_subword_prefix"].string()),
      most_characters_(model["max_input_chars_per_word"].integer(0, kMaxWordCharacters)) {
  const std::optional<TokenId> unknown = vocabulary_.find(model["unk_token"].string());
  if (!unknown) model["unk_token"].refuse("is not in the vocabulary");
  unknown_ = *unknown;
}

void WordPiece::encode(std::string_view word, std::vector<TokenId>& out) const {
  const size_t first = out.size();
  const size_t characters = word.size() - std::ranges::count_if(word, is_continuation_byte);
  std::string piece;
  while (!word.empty() && characters <= most_characters_) {
    const size_t marked = out.size() == first ? 0 : prefix_.size();
    piece.assign(prefix_, 0, marked).append(word);
    std::optional<TokenId> id;
    while (piece.size() > marked && !(id = vocabulary_.find(piece)))
      piece.resize(piece.size() - last_character(piece).size());
    if (!id) break;
    out.push_back(*id);
    word.remove_prefix(piece.size() - marked);
  }
  if (word.empty()) return;
  out.resize(first);
  out.push_back(unknown_);
}

Json describe_vocab_file(const ModelSource& source) {
  const std::string file = source.name_of("vocab.txt");
  const std::string text = normalize_line_ends(decode_text(source.read("vocab.txt"), file));
  Json::Object vocabulary;
  for (const std::string_view line : split(text, '\n'))
    vocabulary.emplace_back(line.substr(0, line.find_last_not_of(" \t") + 1), vocabulary.size());
  while (!vocabulary.empty() && vocabulary.back().first.empty()) vocabulary.pop_back();

  const JsonField settings = source.json("tokenizer_config.json");
  if (!settings["do_basic_tokenize"].boolean_or(true))
    settings["do_basic_tokenize"].refuse("is false, which is not supported");
  Json::Array added;
  const auto special = [&](const char* key, const char* usual) {
    const JsonField field = settings[key];
    const std::string token = field.is<Json::Object>() ? field["content"].string() : field.string_or(usual);
    const auto found = std::ranges::find(vocabulary, token, &Json::Member::first);
    if (found == vocabulary.end())
      fail("{} has no line {}; copy the file again from the model's repository", file, quote(token));
    added.push_back(added_token(token, true));
    return Json::Array{token, found->second};
  };
  const Json::Array first = special("cls_token", "[CLS]");
  const Json::Array last = special("sep_token", "[SEP]");
  const Json unknown = special("unk_token", "[UNK]")[0];
  special("pad_token", "[PAD]");
  special("mask_token", "[MASK]");
  const JsonField extra = source.json("added_tokens.json");
  Json::Object later = extra.present() ? extra.object() : Json::Object();
  std::ranges::sort(later, {},
                    [&](const Json::Member& member) { return extra[member.first].integer(0, INT32_MAX); });
  for (const Json::Member& member : later) added.push_back(added_token(member.first, false));

  const bool lower = settings["do_lower_case"].boolean_or(true);
  return Json::Object{
      {"model", Json::Object{{"vocab", std::move(vocabulary)},
                             {"unk_token", unknown},
                             {"continuing_subword_prefix", "##"},
                             {"max_input_chars_per_word", 100}}},
      {"added_tokens", std::move(added)},
      {"normalizer",
       Json::Object{{"type", "BertNormalizer"},
                    {"clean_text", true},
                    {"handle_chinese_chars", settings["tokenize_chinese_chars"].boolean_or(true)},
                    {"strip_accents", settings["strip_accents"].boolean_or(lower)},
                    {"lowercase", lower}}},
      {"pre_tokenizer", Json::Object{{"type", "BertPreTokenizer"}}},
      {"post_processor", Json::Object{{"type", "BertProcessing"}, {"cls", first}, {"sep", last}}},
      {"decoder", Json::Object{{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}}};
}

}  // namespace zubda::tokenization
