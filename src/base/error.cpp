#include "base/error.h"

#include <system_error>

#include "base/utf8.h"

namespace zubda {

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const Utf8Char next = decode_utf8(text);
    const bool control = next.code < 0x20 || (next.code >= 0x7F && next.code < 0xA0);
    if (next.valid && !control) {
      out += text.substr(0, next.length);
    } else if (text[0] == '\n') {
      out += "\\n";
    } else {
      for (const char byte : text.substr(0, next.length)) {
        out += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
      }
    }
    text.remove_prefix(next.length);
  }
  return out;
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 160;
  size_t kept = 0;
  while (kept < text.size() && kept < kLongest) kept += decode_utf8(text.substr(kept)).length;
  return "'" + printable(text.substr(0, kept)) + (kept < text.size() ? "...'" : "'");
}

std::string errno_text(int code) { return std::generic_category().message(code); }

}  // namespace zubda
