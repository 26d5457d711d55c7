#pragma once

#include <string_view>

#include "text/chat/jinja/text.h"
#include "text/tokenizer/unicode.h"

// Characters as Python sees them. All text here is valid UTF-8.
namespace zubda::jinja {

using tokenization::first_character, tokenization::is_continuation_byte, tokenization::last_character;

bool is_space(char32_t code);
bool is_printable(char32_t code);
bool is_line_break(char32_t code);

size_t count_characters(std::string_view text);
/// The offset `count` characters into `text`, or its size if it is shorter.
size_t skip_characters(std::string_view text, size_t count);

/// The offset of the first character that is not white space, and the end of the last.
size_t skip_leading_space(std::string_view text);
size_t skip_trailing_space(std::string_view text);

/// kTitle is str.title(), where any uncased character starts a word. kTitleWords is Jinja's filter, where
/// only white space, hyphens and opening brackets do.
enum class Case { kLower, kUpper, kCapitalize, kTitle, kTitleWords };
Text change_case(const Text& text, Case wanted);

}  // namespace zubda::jinja
