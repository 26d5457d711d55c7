#include "text/tokenizer/merge_table.h"

#include <bit>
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

MergeTable::MergeTable(const JsonField& field, const Vocabulary& vocabulary) : seams_(kSeamBits) {
  const Json::Array& merges = field.array();
  slots_.resize(std::bit_ceil(2 * merges.size()));
  results_.reserve(merges.size());
  std::string joined;
  for (const Json& merge : merges) {
    if (is_version_line(merge)) continue;
    const std::optional<TokenPair> pair = read_pair(merge);
    if (!pair) field.refuse(fmt::format("holds {}, which is not a pair of tokens", quote(merge.dump())));
    const auto id_of = [&](std::string_view token) {
      const std::optional<TokenId> id = vocabulary.find(token);
      if (!id) field.refuse(fmt::format("needs the token {}, which model.vocab lacks", quote(token)));
      return *id;
    };
    const TokenId left = id_of(pair->first);
    const TokenId right = id_of(pair->second);
    slots_[slot_of(left, right)] = {left, right, static_cast<Rank>(results_.size())};
    joined.assign(pair->first).append(pair->second);
    // Trainers number tokens in the order of their merges, so this guess saves most look-ups.
    const TokenId guess = results_.empty() ? 0 : results_.back() + 1;
    results_.push_back(vocabulary.token(guess) == joined ? guess : id_of(joined));
    seams_[seam_bit(last_character(pair->first), first_character(pair->second))] = true;
  }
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
