#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "base/utf8.h"
#include "text/tokenizer/bounds.h"
#include "text/tokenizer/character_map.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/step_fields.h"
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

std::string normalize_run(std::string_view text, utf8proc_option_t options) {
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

/// NFD, NFC, NFKD or NFKC.
Normalizer::Step normal_form(std::string_view name) {
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (name.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (name.starts_with("NFK") ? UTF8PROC_COMPAT : 0));
  return [options](std::string_view text, Rewriter& rewriter) {
    // ASCII never changes or joins what is before it, so each run of other characters is normalized alone,
    // with the one character before it.
    for (auto end = text.begin(); end != text.end();) {
      auto begin = std::find_if_not(end, text.end(), is_ascii);
      if (begin == text.end()) break;
      end = std::find_if(begin, text.end(), is_ascii);
      if (begin != text.begin()) --begin;

      const std::string_view run(begin, end);
      const std::string normal = normalize_run(run, options);
      if (normal == run) continue;
      // An unchanged ASCII character may be the end of a special token, which must not turn literal.
      const size_t kept = is_ascii(run[0]) && normal[0] == run[0] ? 1 : 0;
      const size_t offset = begin - text.begin();
      rewriter.replace({offset + kept, offset + run.size()}, std::string_view(normal).substr(kept));
    }
  };
}

/// spell(out, code) appends what a character becomes.
Normalizer::Step by_character(auto spell) {
  return [spell](std::string_view text, Rewriter& rewriter) {
    std::string spelt;
    for (size_t at = 0; at < text.size();) {
      const Utf8Char next = decode_utf8(text.substr(at));
      spelt.clear();
      spell(spelt, next.code);
      if (spelt != text.substr(at, next.length)) rewriter.replace({at, at + next.length}, spelt);
      at += next.length;
    }
  };
}

void add_bert_normalizer(const JsonField& step, std::vector<Normalizer::Step>& steps) {
  const bool lower = step["lowercase"].boolean();
  steps.push_back(
      by_character([clean = step["clean_text"].boolean(), han = step["handle_chinese_chars"].boolean()](
                       std::string& out, char32_t code) {
        const BertClass kind = bert_class(code);
        if (clean && kind == BertClass::kControl) return;
        append_utf8(out, clean && kind == BertClass::kSpace ? U' ' : code);
        if (han && kind == BertClass::kHan) out = ' ' + out + ' ';
      }));
  if (step["strip_accents"].boolean_or(lower)) {
    steps.push_back(normal_form("NFD"));
    steps.push_back(by_character([](std::string& out, char32_t code) {
      if (bert_class(code) != BertClass::kAccent) append_utf8(out, code);
    }));
  }
  if (lower) steps.push_back(by_character(append_lower_case));
}

Normalizer::Step prepend(const JsonField& step) {
  return [prefix = step["prepend"].string()](std::string_view text, Rewriter& rewriter) {
    if (!text.empty()) rewriter.replace({0, 0}, prefix);
  };
}

Normalizer::Step replace(const JsonField& step) {
  return [pattern = Pattern::read(step["pattern"]), content = step["content"].string()](
             std::string_view /*text*/, Rewriter& rewriter) { rewriter.replace_all(pattern, content); };
}

Normalizer::Step strip(const JsonField& step) {
  return [left = step["strip_left"].boolean(), right = step["strip_right"].boolean()](std::string_view text,
                                                                                      Rewriter& rewriter) {
    const size_t begin = left ? leading_space_bytes(text) : 0;
    rewriter.replace({0, begin}, "");
    if (right) rewriter.replace({text.size() - trailing_space_bytes(text.substr(begin)), text.size()}, "");
  };
}

Normalizer::Step read_step(const JsonField& step) {
  const std::string& type = step["type"].string();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") return normal_form(type);
  if (type == "Lowercase") return by_character(append_lower_case);
  if (type == "Precompiled") return read_character_map(step["precompiled_charsmap"]);
  if (type == "Prepend") return prepend(step);
  if (type == "Replace") return replace(step);
  if (type == "Strip") return strip(step);
  refuse_unsupported(
      step["type"],
      "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Precompiled, Prepend, Replace, Sequence, Strip");
}

}  // namespace

Normalizer::Normalizer(const JsonField& field) {
  for (const JsonField& step : flatten_steps(field, "normalizers")) {
    if (step["type"].string() == "BertNormalizer") {
      add_bert_normalizer(step, steps_);
    } else {
      steps_.push_back(read_step(step));
    }
  }
}

Passage Normalizer::normalize(Passage passage, PassageCopy& storage) const {
  for (const Step& step : steps_) {
    Rewriter rewriter(passage);
    step(passage.text, rewriter);
    storage = rewriter.finish();
    passage = storage.view();
  }
  return passage;
}

}  // namespace zubda::tokenization
