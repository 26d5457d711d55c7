#include "text/tokenizer/merge_table.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace zubda::tokenization {
namespace {

using TokenPair = std::pair<std::string_view, std::string_view>;

constexpr size_t kSeamBits = 1 << 20;

/// Fibonacci hashing; the fold lets `left` reach the low bits.
size_t hash_pair(uint32_t left, uint32_t right) {
  const uint64_t product = (uint64_t{left} << 24 ^ right) * 0x9E3779B97F4A7C15U;
  return product >> 32 ^ product >> 48;
}

size_t seam_bit(std::string_view left, std::string_view right) {
  const auto pack = [](std::string_view character) {
    uint32_t packed = 0;
    for (const char byte : character) packed = packed << 8 | static_cast<uint8_t>(byte);
    return packed;
  };
  return hash_pair(pack(left), pack(right)) % kSeamBits;
}

/// Reads "left right" or ["left", "right"].
std::optional<TokenPair> read_pair(const Json& merge) {
  if (const auto* line = merge.get_if<std::string>()) {
    const std::string_view text = *line;
    const size_t space = text.find(' ');
    if (space == std::string_view::npos || space != text.rfind(' ')) return std::nullopt;
    return TokenPair(text.substr(0, space), text.substr(space + 1));
  }
  const auto* list = merge.get_if<Json::Array>();
  if (list == nullptr || list->size() != 2) return std::nullopt;
  const auto* left = list->front().get_if<std::string>();
  const auto* right = list->back().get_if<std::string>();
  if (left == nullptr || right == nullptr) return std::nullopt;
  return TokenPair(*left, *right);
}

bool is_version_line(const Json& merge) {
  const auto* line = merge.get_if<std::string>();
  return line != nullptr && line->starts_with("#version");
}

}  // namespace

MergeTable::MergeTable(const JsonField& model, const Vocabulary& vocabulary)
    : vocabulary_(vocabulary), seams_(kSeamBits) {
  const JsonField field = model["merges"];
  if (!field.present() && model["scores"].present()) {
    std::vector<float> scores;
    for (const Json& score : model["scores"].array()) {
      const auto* number = score.get_if<double>();
      if (number == nullptr && !score.is_null())
        model["scores"].refuse("must hold only real numbers and nulls");
      scores.push_back(number == nullptr ? NAN : static_cast<float>(std::clamp(*number, -2e38, 2e38)));
    }
    set_scores(scores);
    return;
  }
  reserve(field.array().size());
  for (const Json& merge : field.array()) {
    if (is_version_line(merge)) continue;
    const std::optional<TokenPair> pair = read_pair(merge);
    if (!pair) field.refuse(fmt::format("holds {}, which is not a pair of tokens", quote(merge.dump())));
    if (add(pair->first, pair->second)) continue;
    std::string lacking(pair->first);
    if (vocabulary.find(lacking))
      lacking = (vocabulary.find(pair->second) ? lacking : "").append(pair->second);
    field.refuse(fmt::format("needs the token {}, which model.vocab lacks", quote(lacking)));
  }
}

MergeTable::MergeTable(const gguf::TokenizerFields& fields, const Vocabulary& vocabulary)
    : vocabulary_(vocabulary), seams_(kSeamBits) {
  if (!fields.scores.empty()) {
    set_scores(fields.scores);
    return;
  }
  reserve(fields.merge_count());
  fields.for_each_merge([&](std::string_view left, std::string_view right) { add(left, right); });
}

void MergeTable::reserve(size_t merges) {
  slots_.resize(std::bit_ceil(2 * merges));
  results_.reserve(merges);
}

bool MergeTable::add(std::string_view left, std::string_view right) {
  const std::optional<TokenId> left_id = vocabulary_.find(left);
  const std::optional<TokenId> right_id = vocabulary_.find(right);
  if (!left_id || !right_id) return false;
  const std::string text = std::string(left).append(right);
  // Trainers number tokens in the order of their merges, so this guess saves most look-ups.
  const TokenId guess = results_.empty() ? 0 : results_.back() + 1;
  const std::optional<TokenId> result = vocabulary_.token(guess) == text ? guess : vocabulary_.find(text);
  if (!result) return false;
  slots_[slot_of(*left_id, *right_id)] = {*left_id, *right_id, static_cast<Rank>(results_.size())};
  results_.push_back(*result);
  seams_[seam_bit(last_character(left), first_character(right))] = true;
  return true;
}

void MergeTable::set_scores(std::span<const float> scores) {
  scored_ranks_.assign(vocabulary_.id_limit(), kNoMerge);
  for (size_t id = 0; id < std::min(scores.size(), scored_ranks_.size()); ++id) {
    if (std::isnan(scores[id])) continue;
    // A float's bits, made to rise as it falls. The addition turns -0 into 0.
    const auto bits = std::bit_cast<uint32_t>(scores[id] + 0.0F);
    scored_ranks_[id] = bits >> 31 != 0 ? bits : bits ^ 0x7FFFFFFF;
    std::string_view previous;
    for (std::string_view rest = vocabulary_.token(static_cast<TokenId>(id)).value_or(""); !rest.empty();) {
      const std::string_view character = first_character(rest);
      if (!previous.empty()) seams_[seam_bit(previous, character)] = true;
      rest.remove_prefix(character.size());
      previous = character;
    }
  }
}

std::optional<TokenId> MergeTable::joined(TokenId left, TokenId right) const {
  return vocabulary_.find(
      std::string(vocabulary_.token(left).value_or("")).append(vocabulary_.token(right).value_or("")));
}

Rank MergeTable::scored_rank(TokenId left, TokenId right) const {
  const std::optional<TokenId> id = joined(left, right);
  return id ? scored_ranks_[*id] : kNoMerge;
}

bool MergeTable::may_join(std::string_view left, std::string_view right) const {
  return seams_[seam_bit(left, right)];
}

size_t MergeTable::slot_of(TokenId left, TokenId right) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = hash_pair(left, right) & mask;
  while (slots_[slot].rank != kNoMerge && (slots_[slot].left != left || slots_[slot].right != right)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

}  // namespace zubda::tokenization
