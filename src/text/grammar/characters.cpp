#include "text/grammar/characters.h"

#include <algorithm>
#include <span>

#include "base/utf8.h"

namespace zubda::grammar {
namespace {

/// A place in a character's code.
struct CodeDigit {
  unsigned bits;
  unsigned zero;  ///< The byte, or the hexadecimal digit, that stands for 0.
  bool is_hex = false;
  std::string_view before = {};
};

/// A way to write the characters from `first` to `last`, as the digits of their distance from `origin`.
struct Encoding {
  char32_t first;
  char32_t last;
  char32_t origin;
  std::vector<CodeDigit> digits;
};

constexpr CodeDigit kFollower = {6, 0x80};
constexpr CodeDigit kHex = {4, 0, true};
const Encoding kEncodings[] = {
    {0x80, 0x7FF, 0, {{5, 0xC0}, kFollower}},
    {0x800, 0xFFFF, 0, {{4, 0xE0}, kFollower, kFollower}},
    {0x10000, CharSet::kLast, 0, {{3, 0xF0}, kFollower, kFollower, kFollower}},
    // JSON's escapes, after the backslash: uXXXX, and a pair of surrogates.
    {0, 0xFFFF, 0, {{4, 0, true, "u"}, kHex, kHex, kHex}},
    {0x10000,
     CharSet::kLast,
     0x10000,
     {{0, 13, true, "u"}, {2, 8, true}, kHex, kHex, {0, 13, true, "\\u"}, {2, 12, true}, kHex, kHex}}};

/// Spells a set in one encoding, as a tree of digits whose full branches are shared.
class Speller {
 public:
  Speller(Automaton& automaton, const CharSet& set, const Encoding& encoding)
      : out_(automaton), set_(set & CharSet(encoding.first, encoding.last)), digits_(encoding.digits) {}

  /// The characters from `first` on that differ only from this digit on.
  std::optional<State> from(size_t index, char32_t first) {
    unsigned bits = 0;
    for (const CodeDigit& digit : digits_.subspan(index)) bits += digit.bits;
    const char32_t last = first + (1U << bits) - 1;
    if (!set_.has_any(first, last)) return std::nullopt;
    if (index == digits_.size()) return Automaton::kReturn;
    const bool is_full = set_.has_all(first, last);
    if (is_full && full_.contains(index)) return full_[index];

    const CodeDigit& digit = digits_[index];
    std::map<State, ByteSet> leading_to;
    for (unsigned value = 0; value < 1U << digit.bits; ++value) {
      const std::optional<State> rest = from(index + 1, first + (value << (bits - digit.bits)));
      const unsigned code = digit.zero + value;
      if (rest && !digit.is_hex) leading_to[*rest].set(code);
      if (rest && digit.is_hex) leading_to[*rest].set("0123456789abcdef"[code]).set("0123456789ABCDEF"[code]);
    }
    std::vector<State> ways;
    ways.reserve(leading_to.size());
    for (const auto& [rest, bytes] : leading_to) ways.push_back(out_.bytes(bytes, rest));
    const State state = out_.text(digit.before, out_.any_of(ways));
    return is_full ? full_[index] = state : state;
  }

 private:
  Automaton& out_;
  CharSet set_;
  std::span<const CodeDigit> digits_;
  std::map<size_t, State> full_;
};

}  // namespace

CharSet::CharSet(std::u32string_view pairs) {
  for (size_t at = 0; at < pairs.size(); at += 2) append({pairs[at], pairs[at + 1]});
}

void CharSet::append(Range range) {
  if (ranges_.empty() || range.first > ranges_.back().second + 1) ranges_.push_back(range);
  ranges_.back().second = std::max(ranges_.back().second, range.second);
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Range> all(ranges_.size() + other.ranges_.size());
  std::ranges::merge(ranges_, other.ranges_, all.begin());
  CharSet both;
  for (const Range& range : all) both.append(range);
  return both;
}

CharSet CharSet::operator~() const {
  CharSet others;
  char32_t next = 0;
  for (const auto& [first, last] : ranges_) {
    if (first > next) others.append({next, first - 1});
    next = last + 1;
  }
  if (next <= kLast) others.append({next, kLast});
  return others;
}

bool CharSet::has_any(char32_t first, char32_t last) const {
  const auto range = std::ranges::lower_bound(ranges_, first, {}, &Range::second);
  return range != ranges_.end() && range->first <= last;
}

bool CharSet::has_all(char32_t first, char32_t last) const {
  const auto range = std::ranges::lower_bound(ranges_, last, {}, &Range::second);
  return range != ranges_.end() && range->first <= first;
}

std::optional<State> Characters::rule_for(const CharSet& set) {
  const auto [entry, is_new] = rules_.try_emplace(set);
  if (!is_new) return entry->second;
  const CharSet scalars = set & ~CharSet(0xD800, 0xDFFF);
  std::vector<State> ways;
  std::vector<State> escapes;
  for (const Encoding& encoding : kEncodings) {
    const bool is_escape = encoding.digits[0].is_hex;
    if (is_escape && writing_ != Writing::kJson) continue;
    if (const std::optional<State> first = Speller(automaton, scalars, encoding).from(0, encoding.origin))
      (is_escape ? escapes : ways).push_back(*first);
  }
  constexpr std::string_view kMeant = "\"\\/\b\f\n\r\t";
  ByteSet letters;
  for (size_t at = 0; at < kMeant.size(); ++at)
    letters["\"\\/bfnrt"[at]] = set.has_any(kMeant[at], kMeant[at]);
  if (letters.any()) escapes.push_back(automaton.bytes(letters, Automaton::kReturn));
  if (!escapes.empty()) ways.push_back(automaton.text("\\", automaton.any_of(escapes)));
  if (!ways.empty()) entry->second = automaton.any_of(ways);
  return entry->second;
}

Characters::Class Characters::class_of(const CharSet& set) {
  const CharSet plain(writing_ == Writing::kJson ? U" !#[]\x7F" : std::u32string_view(U"\0\x7F", 2));
  Class one = {{}, rule_for(set & ~plain)};
  const CharSet ascii = set & plain;
  for (const auto& [first, last] : ascii.ranges())
    one.plain |= ByteSet().set() >> (255 - (last - first)) << first;
  return one;
}

Characters::Class Characters::any() {
  const Class all = class_of(~CharSet());
  return writing_ == Writing::kJson ? Class{all.plain, rule_for(~CharSet())} : all;
}

State Characters::add(const Class& one, State next) {
  std::vector<State> ways;
  if (one.plain.any()) ways.push_back(automaton.bytes(one.plain, next));
  if (one.rule) ways.push_back(automaton.call(*one.rule, next));
  return automaton.any_of(ways);
}

State Characters::text(std::string_view literal, State next) {
  for (size_t at = literal.size(); at-- > 0;) {
    if ((literal[at] & 0xC0) == 0x80) continue;
    const char32_t code = decode_utf8(literal.substr(at)).code;
    next = add(class_of({code, code}), next);
  }
  return next;
}

State Characters::one_of(std::vector<std::string_view> texts, State next) {
  return add_tree(std::move(texts), nullptr, next);
}

State Characters::none_of(std::vector<std::string_view> texts, const CharSet& alphabet, State next) {
  return add_tree(std::move(texts), &alphabet, next);
}

State Characters::add_tree(std::vector<std::string_view> texts, const CharSet* alphabet, State next) {
  State astray = next;  // For a text that has left the tree.
  if (alphabet != nullptr) {
    const Class letter = class_of(*alphabet);
    astray = automaton.repeat(
        0, Automaton::kUnbounded, [&](State after) { return add(letter, after); }, next);
  }
  std::ranges::sort(texts);
  const State root = automaton.placeholder();
  // A branch has the texts that begin alike, without that beginning.
  std::vector<std::pair<State, std::span<std::string_view>>> branches = {{root, texts}};
  while (!branches.empty()) {
    auto [state, rest] = branches.back();
    branches.pop_back();
    std::vector<State> ways;
    if ((!rest.empty() && rest[0].empty()) == (alphabet == nullptr)) ways.push_back(next);
    while (!rest.empty() && rest[0].empty()) rest = rest.subspan(1);
    std::u32string taken;
    while (!rest.empty()) {
      const Utf8Char letter = decode_utf8(rest[0]);
      const std::string_view start = rest[0].substr(0, letter.length);
      size_t count = 0;
      while (count < rest.size() && rest[count].starts_with(start)) rest[count++].remove_prefix(start.size());
      const bool is_alone = count == 1 && alphabet == nullptr;
      const State child = is_alone ? text(rest[0], next) : automaton.placeholder();
      if (!is_alone) branches.emplace_back(child, rest.first(count));
      ways.push_back(text(start, child));
      taken.append(2, letter.code);
      rest = rest.subspan(count);
    }
    if (alphabet != nullptr) ways.push_back(add(class_of(*alphabet & ~CharSet(taken)), astray));
    automaton.lead(state, automaton.any_of(ways));
  }
  return root;
}

}  // namespace zubda::grammar
