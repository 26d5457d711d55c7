#pragma once

#include <map>
#include <optional>

#include "text/grammar/automaton.h"

namespace zubda::grammar {

/// A set of Unicode's characters.
class CharSet {
 public:
  using Range = std::pair<char32_t, char32_t>;  ///< The first and the last.
  static constexpr char32_t kLast = 0x10FFFF;

  CharSet() = default;
  CharSet(char32_t first, char32_t last) : ranges_{{first, last}} {}
  /// From pairs of a first and a last character.
  explicit CharSet(std::u32string_view pairs);

  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  CharSet operator~() const;
  bool operator<(const CharSet& other) const { return ranges_ < other.ranges_; }
  /// Sorted, and none touches the next.
  const std::vector<Range>& ranges() const { return ranges_; }
  bool has_any(char32_t first, char32_t last) const;
  bool has_all(char32_t first, char32_t last) const;

 private:
  void append(Range range);

  std::vector<Range> ranges_;
};

/// Adds characters to an automaton, as they are written in a JSON string or in plain UTF-8.
class Characters {
 public:
  enum class Writing { kJson, kPlain };
  /// A set that is ready to add.
  struct Class {
    ByteSet plain;              ///< The characters that are one byte,
    std::optional<State> rule;  ///< and the others.
  };

  Characters(Automaton& out, Writing writing) : automaton(out), writing_(writing) {}

  /// In JSON, ASCII that needs no escape has none. Other characters may be escaped in any way.
  Class class_of(const CharSet& set);
  /// Any character, escaped or not.
  Class any();
  /// The class must not be empty.
  State add(const Class& one, State next);
  State text(std::string_view literal, State next);
  /// There is at least one.
  State one_of(std::vector<std::string_view> texts, State next);
  /// Any other text of the alphabet.
  State none_of(std::vector<std::string_view> texts, const CharSet& alphabet, State next);

  Automaton& automaton;

 private:
  std::optional<State> rule_for(const CharSet& set);
  /// One of the texts if there is no alphabet; else none of them.
  State add_tree(std::vector<std::string_view> texts, const CharSet* alphabet, State next);

  Writing writing_;
  std::map<CharSet, std::optional<State>> rules_;
};

}  // namespace zubda::grammar
