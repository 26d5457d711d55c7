#include "text/chat/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "base/utf8.h"
#include "text/chat/jinja/budget.h"

namespace zubda::jinja {
namespace {

constexpr char32_t kSharpS = 0xDF, kCapitalSharpS = 0x1E9E, kDottedI = 0x130;
constexpr char32_t kCapitalSigma = 0x3A3, kFinalSigma = 0x3C2, kIota = 0x3B9, kIotaSubscript = 0x345;

bool is_cased(char32_t code) {
  const auto category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) ||
         utf8proc_tolower(code) != utf8proc_toupper(code);
}

bool is_case_ignorable(char32_t code) {
  const auto category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(U"'.:·‘’").find(code) != std::u32string_view::npos;
}

bool starts_with_cased(std::string_view text) {
  while (!text.empty()) {
    const Utf8Char next = decode_utf8(text);
    if (!is_case_ignorable(next.code)) return is_cased(next.code);
    text.remove_prefix(next.length);
  }
  return false;
}

void append_lower(std::string& out, char32_t code) {
  append_utf8(out, utf8proc_tolower(code));
  if (code == kDottedI) out += "\u0307";
}

// utf8proc maps case one to one. The letters that grow ("ß" to "SS") are those that grow when folded.
void append_capital(std::string& out, char32_t code, bool title) {
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  const char32_t simple = title ? utf8proc_totitle(code) : utf8proc_toupper(code);
  const bool has_title_form = title && utf8proc_category(simple) == UTF8PROC_CATEGORY_LT;
  if (count == 1 || has_title_form || code == kDottedI || code == kCapitalSharpS)
    return append_utf8(out, simple);
  if (code == kSharpS) {
    out += title ? "Ss" : "SS";
    return;
  }
  bool raise = true;
  for (int i = 0; i < count; ++i) {
    const char32_t part = folded[i];
    append_utf8(out, raise ? utf8proc_toupper(part) : part == kIota ? kIotaSubscript : part);
    if (title && is_cased(part)) raise = false;
  }
}

bool ends_word(char32_t code, Case wanted) {
  if (wanted == Case::kTitle) return !is_cased(code);
  return wanted == Case::kTitleWords &&
         (is_space(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos);
}

}  // namespace

bool is_space(char32_t code) {
  if (code < 0x80) return code == ' ' || code == '\t' || code == 0x1F || is_line_break(code);
  return is_line_break(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_ZS;
}

bool is_printable(char32_t code) {
  const auto category = utf8proc_category(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

size_t count_characters(std::string_view text) {
  spend_scan(text.size());
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation_byte);
}

size_t skip_characters(std::string_view text, size_t count) {
  size_t at = 0;
  for (; at < text.size(); ++at) {
    if (!is_continuation_byte(text[at]) && count-- == 0) break;
  }
  spend_scan(at);
  return at;
}

size_t skip_leading_space(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Utf8Char next = decode_utf8(text.substr(at));
    if (!is_space(next.code)) break;
    at += next.length;
  }
  spend_scan(at);
  return at;
}

size_t skip_trailing_space(std::string_view text) {
  size_t end = text.size();
  while (end > 0) {
    const std::string_view last = last_character(text.substr(0, end));
    if (!is_space(decode_utf8(last).code)) break;
    end -= last.size();
  }
  spend_scan(text.size() - end);
  return end;
}

Text change_case(const Text& text, Case wanted) {
  const std::string_view bytes = text.view();
  spend_steps(bytes.size() / 2);
  Text out;
  bool capital = wanted != Case::kLower;
  bool after_cased = false;
  for (size_t at = 0; at < bytes.size();) {
    const Utf8Char next = decode_utf8(bytes.substr(at));
    std::string changed;
    if (capital) {
      append_capital(changed, next.code, wanted == Case::kCapitalize || wanted == Case::kTitle);
    } else if (next.code == kCapitalSigma && after_cased &&
               !starts_with_cased(bytes.substr(at + next.length))) {
      append_utf8(changed, kFinalSigma);
    } else {
      append_lower(changed, next.code);
    }
    out.append(changed, text.is_literal(at));
    // Jinja's filter lowers the rest of a word apart from its first letter.
    if (!is_case_ignorable(next.code))
      after_cased = is_cased(next.code) && !(capital && wanted == Case::kTitleWords);
    capital = wanted == Case::kUpper || ends_word(next.code, wanted);
    at += next.length;
  }
  return out;
}

}  // namespace zubda::jinja
