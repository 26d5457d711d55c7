#pragma once

#include <cstdint>
#include <string_view>

#include "text/chat/jinja/value.h"

// Python's string algorithms, keeping track of literal bytes. A negative `limit` means no limit.
namespace zubda::jinja {

size_t find_first(std::string_view text, std::string_view part);
size_t find_last(std::string_view text, std::string_view part);

/// Whether `word` is one of the space-separated `words`.
bool is_one_of(std::string_view word, std::string_view words);

enum class Side { kLeft, kRight, kBoth };
/// `characters` is a string, or none for white space.
Text strip(const Text& text, const Value& characters, Side side);
/// `separator` is a string, or none for runs of white space. Splits from the left or from the right.
Values split(const Text& text, const Value& separator, int64_t limit, Side side);
Values split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, const Text& old_part, const Text& new_part, int64_t limit);
Text join(const Values& strings, const Text& separator);
Text repeat(const Text& text, int64_t times);
/// An indentation given as a string or as a number of spaces.
Text indentation(const Value& width);

}  // namespace zubda::jinja
