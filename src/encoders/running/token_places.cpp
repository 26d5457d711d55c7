#include "encoders/running/token_places.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/utf8.h"

// The text and its tokens' spellings are reduced to what no normalizer changes, and then laid side by side.
namespace zubda::encoders {
namespace {

/// How far a difference between the two is followed.
constexpr size_t kMostSkipped = 256;

struct Reduced {
  std::u32string letters;
  std::vector<std::pair<size_t, size_t>> bytes;  ///< For each, those of the character that it came from.
};

Reduced reduced(std::string_view text) {
  Reduced made;
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = decode_utf8(text.substr(at));
    std::array<utf8proc_int32_t, 32> parts = {};
    int boundary = 0;
    const auto count = utf8proc_decompose_char(
        static_cast<utf8proc_int32_t>(next.code), parts.data(), parts.size(),
        static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD), &boundary);
    for (const utf8proc_int32_t part :
         std::span(parts).first(std::clamp<ptrdiff_t>(count, 0, parts.size()))) {
      const std::string_view category = utf8proc_category_string(part);
      if (category == "Mn" && !made.bytes.empty() && made.bytes.back().second == at)
        made.bytes.back().second = at + next.length;
      if (category == "Mn" || category[0] == 'Z' || category == "Cc" || category == "Cf" ||
          static_cast<char32_t>(part) == kReplacementChar)
        continue;
      made.letters += static_cast<char32_t>(part);
      made.bytes.emplace_back(at, at + next.length);
    }
    at += next.length;
  }
  return made;
}

bool is_word_letter(char32_t letter) {
  const auto code = static_cast<utf8proc_int32_t>(letter);
  const char kind = utf8proc_category_string(code)[0];
  // Scripts without spaces are wide, and each of their letters may be a word.
  return (kind == 'L' || kind == 'N' || kind == 'M') && utf8proc_charwidth(code) < 2;
}

}  // namespace

std::vector<TokenPlace> places_of(const Tokenizer& tokenizer, std::span<const TokenId> ids,
                                  std::string_view text) {
  constexpr char32_t kUnknown = U'\U0010FFFD';
  std::string spelled;
  std::vector<size_t> ends;
  for (const TokenId id : ids) {
    const std::string bytes = tokenizer.bytes_of(id);
    bytes.empty() ? append_utf8(spelled, kUnknown) : void(spelled += bytes);
    ends.push_back(spelled.size());
  }
  const Reduced ours = reduced(spelled);
  const Reduced theirs = reduced(text);
  std::vector<TokenPlace> places(ids.size());
  size_t next = 0;
  for (size_t at = 0; at < ours.letters.size() && next < theirs.letters.size(); ++at) {
    // An unknown token takes all that comes before the next known letters.
    const bool is_unknown = ours.letters[at] == kUnknown;
    const std::u32string_view after = std::u32string_view(ours.letters).substr(at + (is_unknown ? 1 : 0), 3);
    const std::u32string_view known = after.substr(0, after.find(kUnknown));
    const size_t from = next + (is_unknown ? 1 : 0);
    const size_t skipped = !is_unknown && ours.letters[at] == theirs.letters[next] ? 0
                           : after.empty()
                               ? theirs.letters.size() - from
                               : std::u32string_view(theirs.letters).substr(from, kMostSkipped).find(known);
    if (skipped == std::string::npos && !is_unknown) continue;
    const size_t first = is_unknown ? next : next + skipped;
    next = is_unknown ? from + (skipped == std::string::npos ? 0 : skipped) : first + 1;
    for (auto token = std::ranges::upper_bound(ends, ours.bytes[at].first); token != ends.end(); ++token) {
      TokenPlace& place = places[token - ends.begin()];
      if (place.end == 0) {
        const bool follows_letter = first != 0 &&
                                    theirs.bytes[first - 1].second >= theirs.bytes[first].first &&
                                    is_word_letter(theirs.letters[first - 1]);
        const bool has_begun = token != ends.begin() && token[-1] > ours.bytes[at].first;
        place = {theirs.bytes[first].first, 0,
                 !has_begun && !(follows_letter && is_word_letter(theirs.letters[first]))};
      }
      place.end = theirs.bytes[next - 1].second;
      if (*token >= ours.bytes[at].second) break;
    }
  }
  for (size_t token = 1; token < places.size(); ++token) {
    if (places[token].end == 0) places[token] = {places[token - 1].end, places[token - 1].end, false};
  }
  return places;
}

}  // namespace zubda::encoders
