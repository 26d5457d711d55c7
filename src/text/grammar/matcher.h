#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>

#include "text/grammar/automaton.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda::grammar {

/// A vocabulary's tokens in the order of their bytes, so that those with one beginning are judged together.
class Spellings {
 public:
  struct Entry {
    TokenId token;
    uint32_t offset;
    uint16_t length;
    uint16_t shared;  ///< With the entry before.
  };

  /// Without the special tokens.
  explicit Spellings(const Tokenizer& tokenizer);

  std::span<const Entry> entries() const { return entries_; }
  std::string_view bytes_of(const Entry& entry) const {
    return std::string_view(bytes_).substr(entry.offset, entry.length);
  }

 private:
  std::vector<Entry> entries_;
  std::string bytes_;
};

/// Follows a text through an automaton. The sets of places that it can be in are numbered as they are met,
/// so that a byte usually costs one look in a table.
class Matcher {
 public:
  /// The most that one holds, for any schema and any text, with a vocabulary of up to 300,000 tokens.
  static constexpr size_t kMostBytes = 4 << 20;

  explicit Matcher(std::shared_ptr<const Automaton> automaton);

  /// False if no text of the language goes on so.
  bool advance(std::string_view bytes);
  bool may_end() const { return sets_[current_].may_end; }
  bool must_end() const { return sets_[current_].places.empty(); }
  /// The tokens that advance() would take.
  const std::vector<TokenId>& allowed(const Spellings& spellings);

 private:
  using Stack = uint32_t;  ///< 0 is empty.
  using Place = std::pair<State, Stack>;
  using Number = uint16_t;
  static constexpr Number kDead = 0;
  static constexpr Number kUnknown = UINT16_MAX;

  struct Frame {
    Place caller;
    size_t depth;
  };
  struct PlaceSet {
    std::vector<Place> places;  ///< Each reads a byte.
    bool may_end;
  };

  Number number_of(PlaceSet set);
  Number reach(std::vector<Place> seeds);
  Number after(Number set, uint8_t byte) {
    const Number known = moves_[set][byte];
    return known != kUnknown ? known : learn(set, byte);
  }
  Number learn(Number set, uint8_t byte);
  void forget();

  std::shared_ptr<const Automaton> automaton_;
  std::vector<Frame> frames_ = {{}};
  std::map<Place, Stack> stacks_;
  std::vector<PlaceSet> sets_;
  std::vector<std::array<Number, 256>> moves_;
  std::map<std::pair<std::vector<Place>, bool>, Number> numbers_;
  std::map<std::vector<Place>, Number> reached_;
  size_t held_places_ = 0;
  Number current_ = kDead;
  Number allowed_for_ = kUnknown;
  std::vector<TokenId> allowed_;
};

}  // namespace zubda::grammar
