#include "text/grammar/pattern.h"

#include <utf8proc.h>

#include <charconv>
#include <span>

#include "base/error.h"
#include "base/utf8.h"

namespace zubda::grammar {
namespace {

constexpr size_t kMaxPatternBytes = 4096;
constexpr size_t kMaxGroupDepth = 32;

/// Letters, numbers and the underscore.
const CharSet& word_characters() {
  static const CharSet set = [] {
    std::u32string pairs;
    for (char32_t code = 0; code <= CharSet::kLast; ++code) {
      const utf8proc_category_t kind = utf8proc_category(static_cast<utf8proc_int32_t>(code));
      if (code != '_' && (kind < UTF8PROC_CATEGORY_LU || kind > UTF8PROC_CATEGORY_LO) &&
          (kind < UTF8PROC_CATEGORY_ND || kind > UTF8PROC_CATEGORY_NO))
        continue;
      if (pairs.empty() || pairs.back() + 1 != code) pairs.append(2, code);
      pairs.back() = code;
    }
    return CharSet(pairs);
  }();
  return set;
}

struct Term {
  std::optional<Characters::Class> letter = {};
  char anchor = 0;                              ///< ^ or $, if there is no letter;
  std::vector<std::vector<Term>> options = {};  ///< or else these.
  size_t fewest = 1;
  size_t most = 1;

  bool is_single_group() const { return !options.empty() && fewest == 1 && most == 1; }
};

class Parser {
 public:
  Parser(Characters& characters, std::string_view pattern) : characters_(characters), rest_(pattern) {}

  Term whole() {
    Term all = group(0);
    if (!rest_.empty()) fail("a parenthesis closes that was not opened");
    return all;
  }

 private:
  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  char32_t next() {
    if (rest_.empty()) fail("it ends too soon");
    const Utf8Char first = decode_utf8(rest_);
    rest_.remove_prefix(first.length);
    return first.code;
  }

  Term group(size_t depth) {
    if (depth > kMaxGroupDepth) fail("it nests more than {} groups", kMaxGroupDepth);
    Term term = {.options = {{}}};
    while (!rest_.empty() && rest_[0] != ')') {
      if (take("|")) {
        term.options.emplace_back();
      } else if (rest_[0] == '^' || rest_[0] == '$') {
        term.options.back().push_back({.anchor = static_cast<char>(next())});
      } else {
        quantify(term.options.back().emplace_back(atom(depth)));
      }
    }
    return term;
  }

  Term atom(size_t depth) {
    if (take("(")) {
      if (!rest_.starts_with("?<=") && !rest_.starts_with("?<!") && (take("?<") || take("?P<"))) {
        while (!take(">")) next();
      } else if (!take("?:") && rest_.starts_with('?')) {
        fail("look-around and flags are not supported");
      }
      Term inner = group(depth + 1);
      next();
      return inner;
    }
    if (rest_.find_first_of("*+?{") == 0) fail("{} is not supported there", quote(rest_.substr(0, 1)));
    const Characters::Class letter = characters_.class_of(take(".")   ? ~CharSet('\n', '\n')
                                                          : take("[") ? members()
                                                                      : single());
    if (letter.plain.none() && !letter.rule) fail("it has a class that no character is in");
    return {letter};
  }

  char32_t hexadecimal(size_t digits) {
    uint32_t code = 0;
    if (digits > rest_.size() ||
        std::from_chars(rest_.data(), rest_.data() + digits, code, 16).ptr != rest_.data() + digits)
      fail("an escape needs {} hexadecimal digits", digits);
    rest_.remove_prefix(digits);
    return code;
  }

  CharSet single() {
    const bool escaped = take("\\");
    char32_t code = next();
    if (!escaped || code > 0x7F || std::isalnum(static_cast<int>(code)) == 0) return {code, code};
    const auto or_others = [&](const CharSet& set) { return code >= 'a' ? set : ~set; };
    if (code == 'd' || code == 'D') return or_others({'0', '9'});
    if (code == 'w' || code == 'W') return or_others(word_characters());
    if (code == 's' || code == 'S')
      return or_others(
          CharSet(U"\t\r\x1C \x85\x85\xA0\xA0\u1680\u1680\u2000\u200A\u2028\u2029\u202F\u202F"
                  U"\u205F\u205F\u3000\u3000"));
    if (const size_t control = std::u32string_view(U"tnvfr").find(code); control != std::string::npos) {
      code = '\t' + control;
    } else if (code == 'x' || code == 'u') {
      code = hexadecimal(code == 'x' ? 2 : 4);
      if (code >> 10 == 0xD800 >> 10 && (rest_.starts_with("\\ud") || rest_.starts_with("\\uD")) &&
          take("\\u"))
        code = 0x10000 + ((code & 0x3FF) << 10) + (hexadecimal(4) & 0x3FF);
    } else {
      fail("\\{} is not supported", static_cast<char>(code));
    }
    return {code, code};
  }

  CharSet members() {
    const bool negated = take("^");
    if (rest_.starts_with(']')) fail("a class begins with ], which dialects read differently; escape it");
    const auto is_one = [](const CharSet& some) {
      return some.ranges()[0].first == some.ranges().back().second;
    };
    CharSet set;
    while (!take("]")) {
      CharSet some = single();
      if (is_one(some) && !rest_.starts_with("-]") && take("-")) {
        const CharSet last = single();
        if (is_one(last) && last < some) fail("a range in brackets runs backwards");
        some = is_one(last) ? CharSet(some.ranges()[0].first, last.ranges()[0].first)
                            : some | last | CharSet('-', '-');
      }
      set = set | some;
    }
    return negated ? ~set : set;
  }

  size_t number(size_t fallback) {
    rest_.remove_prefix(std::from_chars(rest_.data(), rest_.data() + rest_.size(), fallback).ptr -
                        rest_.data());
    return fallback;
  }

  void quantify(Term& term) {
    if (take("{")) {
      term.fewest = number(Automaton::kUnbounded);
      term.most = take(",") ? number(Automaton::kUnbounded) : term.fewest;
      if (!take("}") || term.most < term.fewest || term.fewest == Automaton::kUnbounded)
        fail("a count in braces is not valid");
    } else if (rest_.find_first_of("*+?") == 0) {
      term.fewest = rest_[0] == '+' ? 1 : 0;
      term.most = next() == '?' ? 1 : Automaton::kUnbounded;
    }
    take("?");
  }

  Characters& characters_;
  std::string_view rest_;
};

/// A match may have any text before it and after it, unless an anchor at that edge forbids it.
class Search {
 public:
  Search(Characters& characters, State end)
      : characters_(characters), out_(characters.automaton), end_(end) {}

  State add(Term whole) {
    add_group(whole, std::nullopt, true);
    if (!floating_.empty()) anchored_.push_back(any_text(out_.any_of(floating_)));
    return out_.any_of(anchored_);
  }

 private:
  State any_text(State next) {
    const Characters::Class any = characters_.any();
    return out_.repeat(
        0, Automaton::kUnbounded, [&](State after) { return characters_.add(any, after); }, next);
  }

  /// Without a `next`, it ends the pattern. If it `begins` the pattern, its ways are noted, not returned.
  State add_group(Term& group, std::optional<State> next, bool begins) {
    std::vector<State> ways;
    for (std::span<Term> terms : group.options) {
      std::optional<State> first = next;
      const bool is_anchored = begins && !terms.empty() && terms[0].anchor == '^';
      if (is_anchored) terms = terms.subspan(1);
      if (!first && !terms.empty() && terms.back().anchor == '$') {
        first = end_;
        terms = terms.first(terms.size() - 1);
      }
      const bool floats = begins && !is_anchored;
      const bool opens_with_group = floats && !terms.empty() && terms[0].is_single_group();
      for (size_t index = terms.size(); index-- > (opens_with_group ? 1 : 0);) {
        Term& term = terms[index];
        // At an open edge, further repetitions are part of the text around the match.
        const bool is_at_edge = !first || (floats && index == 0);
        first = term.is_single_group()
                    ? add_group(term, first, false)
                    : add_term(term, is_at_edge ? term.fewest : term.most, first ? *first : open_end());
      }
      if (opens_with_group) {
        add_group(terms[0], first, true);
      } else {
        (floats ? floating_ : is_anchored ? anchored_ : ways).push_back(first ? *first : open_end());
      }
    }
    return begins ? end_ : out_.any_of(ways);
  }

  State add_term(Term& term, size_t most, State after) {
    if (term.anchor != 0) fail("{} is supported only at the pattern's edge", term.anchor);
    return out_.repeat(
        term.fewest, most,
        [&](State next) {
          return term.letter ? characters_.add(*term.letter, next) : add_group(term, next, false);
        },
        after);
  }

  State open_end() {
    if (!open_end_) open_end_ = any_text(end_);
    return *open_end_;
  }

  Characters& characters_;
  Automaton& out_;
  State end_;
  std::optional<State> open_end_;
  std::vector<State> anchored_;
  std::vector<State> floating_;
};

}  // namespace

State add_pattern(Characters& characters, std::string_view pattern, State next) {
  if (pattern.size() > kMaxPatternBytes) fail("it has more than {} bytes", kMaxPatternBytes);
  return Search(characters, next).add(Parser(characters, pattern).whole());
}

}  // namespace zubda::grammar
