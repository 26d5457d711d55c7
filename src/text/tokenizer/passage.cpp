#include "text/tokenizer/passage.h"

#include "text/tokenizer/bounds.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace zubda::tokenization {

void Rewriter::replace(ByteRange range, std::string_view replacement) {
  copy_until(range.begin);
  check_text_size(result_.text.size() + replacement.size());
  if (range.begin == 0 && range.end > 0 && replacement.empty()) result_.at_start = false;
  result_.text += replacement;
  if (!source_.literal.empty()) {
    result_.literal.append(replacement.size(), source_.slice(range.begin, range.end).has_literal() ? 1 : 0);
  }
  copied_ = range.end;
}

void Rewriter::replace_all(const Pattern& pattern, std::string_view replacement) {
  pattern.for_each_match(source_.text, [&](ByteRange match) {
    // The replacement stands where the last character of the match stood.
    if (match.begin == 0 && match.end > first_character(source_.text).size()) result_.at_start = false;
    replace(match, replacement);
  });
}

PassageCopy Rewriter::finish() {
  copy_until(source_.text.size());
  return std::move(result_);
}

void Rewriter::copy_until(size_t end) {
  const Passage kept = source_.slice(copied_, end);
  result_.text += kept.text;
  result_.literal += kept.literal;
  copied_ = end;
}

}  // namespace zubda::tokenization
