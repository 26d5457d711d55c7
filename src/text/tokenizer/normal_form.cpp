#include "text/tokenizer/normal_form.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/utf8.h"
#include "text/tokenizer/bounds.h"
#include "text/tokenizer/unicode.h"

namespace zubda::tokenization {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

constexpr size_t kLongestDecomposition = 18;  // U+FDFA
/// One below the trailing Hangul consonants. It composes with nothing, but utf8proc 2.8 drops it after a
/// syllable.
constexpr char32_t kHangulTrailingBase = 0x11A7;

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// utf8proc's own ordering takes quadratic time in a run of marks.
void order_marks(Codes& codes) {
  const auto is_mark = [](utf8proc_int32_t code) { return combining_class(code) != 0; };
  for (auto end = codes.begin(); end != codes.end();) {
    const auto begin = std::find_if(end, codes.end(), is_mark);
    end = std::find_if_not(begin, codes.end(), is_mark);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, combining_class);
  }
}

std::string normalize_run(std::string_view text, NormalForm form) {
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (form.composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (form.compatibility ? UTF8PROC_COMPAT : 0));
  std::string out;
  Codes codes;
  const auto flush = [&] {
    order_marks(codes);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
    for (const utf8proc_int32_t code : codes) append_utf8(out, code);
    codes.clear();
  };
  while (!text.empty()) {
    const Utf8Char next = decode_utf8(text);
    text.remove_prefix(next.length);
    if (next.code == kHangulTrailingBase || too_recent_to_normalize(next.code)) {
      flush();
      append_utf8(out, next.code);
      continue;
    }
    std::array<utf8proc_int32_t, kLongestDecomposition> parts{};
    const auto count = utf8proc_decompose_char(next.code, parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    check_text_size(out.size() + codes.size());
  }
  flush();
  return out;
}

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

}  // namespace

void NormalForm::operator()(std::string_view text, Rewriter& rewriter) const {
  // ASCII never changes or joins what is before it, so each run of other characters is normalized alone,
  // with the one character before it.
  for (auto end = text.begin(); end != text.end();) {
    auto begin = std::find_if_not(end, text.end(), is_ascii);
    if (begin == text.end()) break;
    end = std::find_if(begin, text.end(), is_ascii);
    if (begin != text.begin()) --begin;

    const std::string_view run(begin, end);
    const std::string normal = normalize_run(run, *this);
    if (normal == run) continue;
    // An unchanged ASCII character may be the end of a special token, which must not turn literal.
    const size_t kept = is_ascii(run[0]) && normal[0] == run[0] ? 1 : 0;
    const size_t offset = begin - text.begin();
    rewriter.replace({offset + kept, offset + run.size()}, std::string_view(normal).substr(kept));
  }
}

}  // namespace zubda::tokenization
