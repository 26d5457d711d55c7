#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace zubda {

constexpr char32_t kReplacementChar = 0xFFFD;

struct Utf8Char {
  char32_t code;  ///< kReplacementChar where not valid.
  size_t length;  ///< Bytes taken; where not valid, the longest prefix of a valid sequence, at least 1.
  bool valid;
  bool incomplete;  ///< Not valid only because the text ends too soon.
};

/// The first character of `text`, which must not be empty.
Utf8Char decode_utf8(std::string_view text);

void append_utf8(std::string& out, char32_t code);

/// The offset of the first invalid byte, or npos.
size_t find_invalid_utf8(std::string_view text);

/// `text` with each invalid sequence replaced by U+FFFD, as Python and Rust do it.
std::string repair_utf8(std::string_view text);

}  // namespace zubda
