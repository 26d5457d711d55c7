#include "text/tokenizer/unigram.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "text/tokenizer/bounds.h"
#include "text/tokenizer/unicode.h"

namespace zubda::tokenization {
namespace {

/// Each position of a text takes time by the square of this.
constexpr size_t kMaxPieceBytes = 256;
/// An unknown character scores so much less than the rarest piece.
constexpr double kUnknownPenalty = 10;
constexpr TokenId kUnreached = -1;
constexpr TokenId kUnknownCharacter = -2;

/// As BPE and WordPiece have their tokens.
JsonField ids_by_piece(const JsonField& pieces) {
  Json::Object ids;
  for (const Json& entry : pieces.array()) {
    const auto* pair = entry.get_if<Json::Array>();
    const auto* piece = pair != nullptr && pair->size() == 2 ? pair->front().get_if<std::string>() : nullptr;
    if (piece == nullptr || piece->size() > kMaxPieceBytes)
      pieces.refuse(
          fmt::format("must list pairs of a piece of at most {} bytes and its score, but entry {} is not one",
                      kMaxPieceBytes, ids.size()));
    ids.emplace_back(*piece, ids.size());
  }
  if (ids.empty() || ids.size() > kMaxTokenId)
    pieces.refuse(fmt::format("must have from 1 to {} pieces", kMaxTokenId));
  return JsonField::owning(std::move(ids), "");
}

}  // namespace

bool Unigram::describes(const JsonField& model) {
  // Older files name no type.
  return model["type"].string_or(model["vocab"].is<Json::Array>() ? "Unigram" : "") == "Unigram";
}

Unigram::Unigram(const JsonField& model)
    : vocabulary_(ids_by_piece(model["vocab"])), byte_fallback_(model["byte_fallback"].boolean_or(false)) {
  for (const Json& entry : model["vocab"].array()) {
    const Json::Array& pair = *entry.get_if<Json::Array>();
    const auto* fraction = pair[1].get_if<double>();
    const auto* whole = pair[1].get_if<int64_t>();
    if (fraction == nullptr && whole == nullptr)
      model["vocab"].refuse(fmt::format("has a score that is not a number, in entry {}", scores_.size()));
    scores_.push_back(fraction != nullptr ? *fraction : static_cast<double>(*whole));
    longest_ = std::max(longest_, pair[0].get_if<std::string>()->size());
  }
  unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  if (model["unk_id"].present()) unknown_ = model["unk_id"].integer(0, std::ssize(scores_) - 1);
}

std::vector<TokenId> Unigram::find_last_pieces(std::string_view word,
                                               FunctionRef<bool(TokenId)> is_barred) const {
  std::vector<TokenId> last(word.size() + 1, kUnreached);
  std::vector<double> totals(std::min(word.size(), longest_) + 1);  // A ring, by offset.
  for (size_t start = 0, first = 0; start < word.size(); start += first) {
    if (start % 65536 > 65531) throw_if_interrupted();
    const double before = totals[start % totals.size()];
    const auto offer = [&](size_t bytes, TokenId piece, double score) {
      double& total = totals[(start + bytes) % totals.size()];
      if (last[start + bytes] != kUnreached && !(before + score > total)) return;
      last[start + bytes] = piece;
      total = before + score;
    };
    const std::string_view rest = word.substr(start);
    first = first_character(rest).size();
    for (size_t bytes = first; bytes <= std::min(rest.size(), longest_); ++bytes) {
      if (bytes < rest.size() && is_continuation_byte(rest[bytes])) continue;
      if (const std::optional<TokenId> id = vocabulary_.find(rest.substr(0, bytes)); id && !is_barred(*id)) {
        offer(bytes, *id, scores_[*id]);
      } else if (bytes == first) {
        offer(bytes, kUnknownCharacter, unknown_score_);
      }
    }
  }
  return last;
}

void Unigram::spell_backwards(std::string_view text, std::vector<TokenId>& out) const {
  if (text.empty()) return;
  const size_t before = out.size();
  for (auto byte = text.rbegin(); byte_fallback_ && byte != text.rend(); ++byte) {
    if (const auto id = vocabulary_.find(fmt::format("<0x{:02X}>", static_cast<uint8_t>(*byte))))
      out.push_back(*id);
  }
  if (out.size() - before == text.size()) return;
  if (!unknown_)
    fail("the tokenizer has no token for {}, and no unk_id; remove it from the text",
         quote(first_character(text)));
  out.resize(before);
  out.push_back(*unknown_);
}

void Unigram::encode(std::string_view word, FunctionRef<bool(TokenId)> is_barred,
                     std::vector<TokenId>& out) const {
  const std::vector<TokenId> last = find_last_pieces(word, is_barred);
  const auto first_id = std::ssize(out);
  size_t unknown_end = word.size();  // Unknown characters in a row make one token.
  for (size_t end = word.size(); end != 0;) {
    const TokenId piece = last[end];
    const size_t start = end - (piece == kUnknownCharacter ? last_character(word.substr(0, end))
                                                           : vocabulary_.token(piece).value_or(""))
                                   .size();
    if (piece != kUnknownCharacter && piece != unknown_) {
      spell_backwards(word.substr(end, unknown_end - end), out);
      out.push_back(piece);
      unknown_end = start;
    }
    end = start;
  }
  spell_backwards(word.substr(0, unknown_end), out);
  std::reverse(out.begin() + first_id, out.end());
}

}  // namespace zubda::tokenization
