#pragma once

#include <string>
#include <string_view>

#include "base/byte_range.h"

namespace zubda::tokenization {

class Pattern;

/// A stretch of the text on its way through the steps, with what they need to know of its origin.
struct Passage {
  std::string_view text;
  /// One byte for each of the text's, 1 where it came from a literal range. Empty if there are none.
  std::string_view literal = {};
  /// Whether it begins at the first character of the whole text.
  bool at_start = false;

  Passage slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), literal.empty() ? literal : literal.substr(begin, end - begin),
            at_start && begin == 0};
  }
  bool has_literal() const { return literal.find('\1') != std::string_view::npos; }
};

/// A Passage that owns its bytes.
struct PassageCopy {
  std::string text;
  std::string literal;
  bool at_start = false;

  Passage view() const { return {text, literal, at_start}; }
};

/// Copies a passage while replacing parts of it, from left to right.
class Rewriter {
 public:
  explicit Rewriter(const Passage& source) : source_(source), result_{{}, {}, source.at_start} {}

  /// The replacement is literal if any byte that it replaces was.
  void replace(ByteRange range, std::string_view replacement);
  void replace_all(const Pattern& pattern, std::string_view replacement);
  PassageCopy finish();

 private:
  void copy_until(size_t end);

  Passage source_;
  size_t copied_ = 0;
  PassageCopy result_;
};

}  // namespace zubda::tokenization
