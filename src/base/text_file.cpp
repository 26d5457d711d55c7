#include "base/text_file.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace zubda {
namespace {

using namespace std::string_view_literals;

std::string from_utf16(std::string_view bytes, bool little_endian, std::string_view source) {
  const auto refuse = [&] { fail("{} is damaged UTF-16; save it as UTF-8", source); };
  if (bytes.size() % 2 != 0) refuse();
  const auto unit_at = [&](size_t at) -> char32_t {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return little_endian ? second << 8 | first : first << 8 | second;
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code = unit_at(at);
    if ((code & 0xF800) == 0xD800) {
      at += 2;
      if (code >= 0xDC00 || at == bytes.size() || (unit_at(at) & 0xFC00) != 0xDC00) refuse();
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit_at(at) & 0x3FF));
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

std::string decode_text(std::string bytes, std::string_view source) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) {
    fail("{} is UTF-32; save it as UTF-8", source);
  }
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    bytes = from_utf16(std::string_view(bytes).substr(2), bytes[0] == '\xFF', source);
  } else if (bytes.starts_with("\xEF\xBB\xBF")) {
    bytes.erase(0, 3);
  }
  const size_t invalid = find_invalid_utf8(bytes);
  const size_t bad = std::min(invalid, bytes.find('\0'));
  if (bad == std::string::npos) return bytes;
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0") || bytes.starts_with("%PDF"))
    fail("{} is an office document or a zip archive; save what it holds as UTF-8 text or CSV", source);
  if (bytes.starts_with("\x1F\x8B") || bytes.starts_with("\x28\xB5\x2F\xFD"))
    fail("{} is compressed; decompress it first", source);
  const auto line = 1 + std::count(bytes.begin(), bytes.begin() + static_cast<ptrdiff_t>(bad), '\n');
  fail("{} is not UTF-8 text: line {} has the byte 0x{:02x} ({}); save it as UTF-8", source, line,
       static_cast<unsigned char>(bytes[bad]),
       bad == invalid ? "an older encoding such as Windows-1252?"
                      : "binary, or UTF-16 with no byte-order mark?");
}

std::string normalize_line_ends(std::string text) {
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool carriage_return = text[at] == '\r';
    if (carriage_return && text[at + 1] == '\n') continue;
    text[kept++] = carriage_return ? '\n' : text[at];
  }
  text.resize(kept);
  return text;
}

std::string undo_windows_line_ends(std::string text) {
  for (size_t at = text.find_first_of("\r\n"); at != std::string::npos;
       at = text.find_first_of("\r\n", at + 2)) {
    if (text[at] != '\r' || text[at + 1] != '\n') return text;
  }
  return normalize_line_ends(std::move(text));
}

std::string read_text_file(const Path& path, size_t limit) {
  return undo_windows_line_ends(decode_text(read_file(path, limit), path.string()));
}

}  // namespace zubda
