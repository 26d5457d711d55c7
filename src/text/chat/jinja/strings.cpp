#include "text/chat/jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/utf8.h"
#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/unicode.h"

namespace zubda::jinja {
namespace {

// Removes `count` bytes from one side of `text`, and gives them.
Text take(Text& text, size_t count, Side side) {
  const size_t cut = side == Side::kLeft ? count : text.size() - count;
  Text taken = text.slice(0, cut);
  text = text.from(cut);
  if (side == Side::kRight) std::swap(taken, text);
  return taken;
}

template <typename Predicate>
Text take_while(Text& text, Side side, Predicate matches) {
  std::string_view rest = text.view();
  while (!rest.empty()) {
    spend_steps();
    const std::string_view character = side == Side::kLeft ? first_character(rest) : last_character(rest);
    if (!matches(character)) break;
    rest = rest.substr(side == Side::kLeft ? character.size() : 0, rest.size() - character.size());
  }
  return take(text, text.size() - rest.size(), side);
}

Values split_at_space(Text rest, int64_t limit, Side side) {
  Values parts;
  while (!(rest = strip(rest, {}, side)).empty()) {
    spend_memory(sizeof(Value));
    parts.emplace_back(limit-- == 0 ? take(rest, rest.size(), side)
                                    : take_while(rest, side, [](std::string_view c) {
                                        return !is_space(decode_utf8(c).code);
                                      }));
  }
  return parts;
}

Values split_at(Text rest, std::string_view separator, int64_t limit, Side side) {
  if (separator.empty()) fail("cannot split at an empty separator");
  Values parts;
  while (limit-- != 0) {
    const size_t at =
        side == Side::kLeft ? find_first(rest.view(), separator) : find_last(rest.view(), separator);
    if (at == kNowhere) break;
    spend_memory(sizeof(Value));
    parts.emplace_back(take(rest, side == Side::kLeft ? at : rest.size() - at - separator.size(), side));
    take(rest, separator.size(), side);
  }
  parts.emplace_back(rest);
  return parts;
}

}  // namespace

// memmem takes linear time on any input; string_view::find does not.
size_t find_first(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  const size_t at = found != nullptr ? static_cast<const char*>(found) - text.data() : kNowhere;
  spend_scan(found != nullptr ? at + part.size() : text.size());
  return at;
}

size_t find_last(std::string_view text, std::string_view part) {
  if (part.size() > text.size()) return kNowhere;
  for (size_t at = text.size() - part.size() + 1; at-- > 0;) {
    spend_scan(part.size());
    if (text.substr(at).starts_with(part)) return at;
  }
  return kNowhere;
}

bool is_one_of(std::string_view word, std::string_view words) {
  for (size_t begin = 0; begin < words.size();) {
    const size_t end = std::min(words.find(' ', begin), words.size());
    if (words.substr(begin, end - begin) == word) return true;
    begin = end + 1;
  }
  return false;
}

Text strip(const Text& text, const Value& characters, Side side) {
  if (side == Side::kBoth) return strip(strip(text, characters, Side::kLeft), characters, Side::kRight);
  if (characters.is<None>()) {
    return side == Side::kLeft ? text.from(skip_leading_space(text.view()))
                               : text.slice(0, skip_trailing_space(text.view()));
  }
  const std::string_view set = characters.text().view();
  Text rest = text;
  take_while(rest, side, [&](std::string_view character) { return find_first(set, character) != kNowhere; });
  return rest;
}

Values split(const Text& text, const Value& separator, int64_t limit, Side side) {
  limit = std::max<int64_t>(limit, -1);
  Values parts = separator.is<None>() ? split_at_space(text, limit, side)
                                      : split_at(text, separator.text().view(), limit, side);
  if (side == Side::kRight) std::reverse(parts.begin(), parts.end());
  return parts;
}

Values split_lines(const Text& text, bool keep_ends) {
  const std::string_view bytes = text.view();
  spend_scan(bytes.size());
  Values lines;
  size_t begin = 0;
  for (size_t at = 0; at < bytes.size();) {
    const Utf8Char next = decode_utf8(bytes.substr(at));
    const size_t end = at + (bytes.substr(at).starts_with("\r\n") ? 2 : next.length);
    if (is_line_break(next.code)) {
      spend_memory(sizeof(Value));
      lines.emplace_back(text.slice(begin, keep_ends ? end : at));
      begin = end;
    }
    at = end;
  }
  if (begin < bytes.size()) lines.emplace_back(text.from(begin));
  return lines;
}

Text replace(const Text& text, const Text& old_part, const Text& new_part, int64_t limit) {
  Text out;
  Text rest = text;
  for (limit = std::max<int64_t>(limit, -1); limit != 0; --limit) {
    spend_steps();
    const size_t at = find_first(rest.view(), old_part.view());
    if (at == kNowhere) break;
    out.append(rest.slice(0, at));
    out.append(new_part);
    rest = rest.from(at + old_part.size());
    if (rest.empty() && at + old_part.size() == 0) break;
    // An empty pattern matches once between any two characters.
    if (old_part.empty()) out.append(take(rest, decode_utf8(rest.view()).length, Side::kLeft));
  }
  out.append(rest);
  return out;
}

Text join(const Values& strings, const Text& separator) {
  Text out;
  for (const Value& part : strings) {
    if (&part != strings.data()) out.append(separator);
    out.append(part.text());
  }
  return out;
}

Text repeat(const Text& text, int64_t times) {
  Text out;
  for (Text power = text; times > 0; times /= 2) {
    if (times % 2 == 1) out.append(power);
    if (times > 1) power.append(power);
  }
  return out;
}

Text indentation(const Value& width) {
  return width.is<Text>() ? width.text() : repeat(Text(" "), width.integer());
}

}  // namespace zubda::jinja
