#include "base/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace zubda {
namespace {

using namespace std::string_view_literals;

std::string from_utf16(std::string bytes, std::string_view source) {
  std::string text(bytes.size() / 2 * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1)
    fail("this system cannot read UTF-16; save {} as UTF-8", source);
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  if (unread != 0) fail("{} is damaged UTF-16; save it as UTF-8", source);
  text.resize(text.size() - room);
  return text;
}

}  // namespace

std::string decode_text(std::string bytes, std::string_view source) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) {
    fail("{} is UTF-32; save it as UTF-8", source);
  }
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    bytes = from_utf16(std::move(bytes), source);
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
