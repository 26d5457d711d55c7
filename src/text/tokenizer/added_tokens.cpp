#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/tokenizer/bounds.h"
#include "text/tokenizer/unicode.h"

namespace zubda::tokenization {
namespace {

AddedToken read_token(const JsonField& item, const Normalizer& normalizer) {
  AddedToken token{.text = item["content"].string(),
                   .special = item["special"].boolean(),
                   .normalized = item["normalized"].boolean(),
                   .single_word = item["single_word"].boolean(),
                   .lstrip = item["lstrip"].boolean(),
                   .rstrip = item["rstrip"].boolean()};
  if (token.normalized) {
    PassageCopy storage;
    token.text = std::string(normalizer.normalize({token.text}, storage).text);
  }
  if (token.text.size() > kMaxAddedTokenBytes) {
    item["content"].refuse(fmt::format("is longer than {} bytes", kMaxAddedTokenBytes));
  }
  return token;
}

}  // namespace

AddedTokens::AddedTokens(const JsonField& field, const Vocabulary& vocabulary, const Normalizer& normalizer) {
  if (!field.present()) return;
  // `tokenizers` numbers new tokens in order, whatever their "id" says, and models are trained on that.
  auto next_id = static_cast<TokenId>(vocabulary.count());
  for (const JsonField& item : field.items()) {
    const std::string& content = item["content"].string();
    if (content.empty()) continue;
    AddedToken token = read_token(item, normalizer);
    const std::optional<TokenId> listed = find(content);
    const std::optional<TokenId> known = listed ? listed : vocabulary.find(content);
    token.id = known ? *known : next_id++;
    id_of_content[content] = token.id;

    AddedToken& entry = by_id[token.id];
    if (token.special && !entry.special) special_contents.push_back(content);
    token.special |= entry.special;
    entry = std::move(token);
  }
}

std::optional<TokenId> AddedTokens::find(std::string_view content) const {
  const auto found = id_of_content.find(content);
  if (found == id_of_content.end()) return std::nullopt;
  return found->second;
}

AddedTokenSplitter::AddedTokenSplitter(const std::map<TokenId, AddedToken>& tokens, bool normalized) {
  for (const auto& [id, token] : tokens) {
    if (token.normalized != normalized || token.text.empty()) continue;
    tokens_.push_back(token);
    first_bytes_.set(static_cast<uint8_t>(token.text[0]));
    if (token.single_word && !word_character_) word_character_ = Pattern::regex(R"([\w\x{200C}\x{200D}])");
  }
  std::ranges::stable_sort(tokens_, {}, &AddedToken::text);
}

void AddedTokenSplitter::split(const Passage& passage, std::vector<TokenId>& ids,
                               const std::function<void(const Passage&)>& encode_gap) const {
  const std::string_view text = passage.text;
  size_t gap_begin = 0;
  size_t space_end = 0;  // Of the last run that rstrip swallowed, so that no run is read twice.
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<uint8_t>(text[at])] ? longest_prefix(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    ByteRange match{at, at + token->text.size()};
    at = match.end;  // A match that is turned down still hides the shorter tokens inside it.
    if (token->special && passage.slice(match.begin, match.end).has_literal()) continue;
    if (token->single_word && touches_word(text, match)) continue;

    if (token->lstrip && gap_begin < match.begin) {
      match.begin -= trailing_space_bytes(passage.slice(gap_begin, match.begin).text);
    }
    if (token->rstrip) {
      if (space_end < match.end) space_end = match.end + leading_space_bytes(text.substr(match.end));
      match.end = space_end;
    }
    if (gap_begin < match.begin) encode_gap(passage.slice(gap_begin, match.begin));
    ids.push_back(token->id);
    gap_begin = match.end;
  }
  if (gap_begin < text.size()) encode_gap(passage.slice(gap_begin, text.size()));
}

const AddedToken* AddedTokenSplitter::longest_prefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  // The candidates share their first `depth` bytes with the text, and are longer than that.
  std::span<const AddedToken> candidates = tokens_;
  for (size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
    const auto byte = static_cast<uint8_t>(text[depth]);
    const auto byte_of = [depth](const AddedToken& token) { return static_cast<uint8_t>(token.text[depth]); };
    candidates = {std::ranges::lower_bound(candidates, byte, {}, byte_of),
                  std::ranges::upper_bound(candidates, byte, {}, byte_of)};
    while (!candidates.empty() && candidates.front().text.size() == depth + 1) {
      longest = &candidates.front();
      candidates = candidates.subspan(1);
    }
  }
  return longest;
}

bool AddedTokenSplitter::touches_word(std::string_view text, ByteRange match) const {
  return word_character_ && (word_character_->find(last_character(text.substr(0, match.begin))) ||
                             word_character_->find(first_character(text.substr(match.end))));
}

}  // namespace zubda::tokenization
