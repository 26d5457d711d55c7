#include "text/tokenizer/character_map.h"

#include <utf8proc.h>

#include "base/bits.h"
#include "base/utf8.h"
#include "text/tokenizer/step_fields.h"
#include "text/tokenizer/unicode.h"

// The table is  [u32 N] [N bytes: a double-array trie of u32 units] [the replacements, each ended by a zero].
// In a unit, bits 0 to 7 are its byte, bit 8 says that a key ends here, and bits 10 to 30 lead to its
// children, shifted up by 8 if bit 9 is set. A key's child 0 has bit 31 and the offset of its replacement.

namespace zubda::tokenization {
namespace {

/// The tokenizers library replaces a grapheme as a whole only if it is shorter than this.
constexpr size_t kLongGraphemeBytes = 6;

class CharacterMap {
 public:
  explicit CharacterMap(const JsonField& field) {
    const std::string table = from_base64(field.string());
    const size_t trie_bytes = table.size() < 4 ? 0 : load<uint32_t>(table.data());
    if (trie_bytes < 4 || trie_bytes > table.size() - 4 ||
        find_invalid_utf8(replacements_ = table.substr(4 + trie_bytes)) != std::string::npos)
      field.refuse("is damaged; copy the file again from the model's repository");
    units_.resize(trie_bytes / 4);
    std::memcpy(units_.data(), &table[4], 4 * units_.size());
  }

  void operator()(std::string_view text, Rewriter& rewriter) const {
    utf8proc_int32_t state = 0;
    for (size_t begin = 0, end = 0; end < text.size();) {
      const Utf8Char next = decode_utf8(text.substr(end));
      end += next.length;
      if (end < text.size() && !utf8proc_grapheme_break_stateful(
                                   static_cast<utf8proc_int32_t>(next.code),
                                   static_cast<utf8proc_int32_t>(decode_utf8(text.substr(end)).code), &state))
        continue;
      const auto replace = [&](size_t bytes) {
        const std::optional<std::string_view> found = find(text.substr(begin, bytes));
        if (found) rewriter.replace({begin, begin + bytes}, *found);
        return found.has_value();
      };
      if (end - begin < kLongGraphemeBytes && replace(end - begin)) begin = end;
      for (size_t bytes = 0; begin < end; begin += bytes)
        replace(bytes = first_character(text.substr(begin)).size());
    }
  }

 private:
  /// The replacement for the shortest key that the text begins with.
  std::optional<std::string_view> find(std::string_view text) const {
    const auto unit_at = [&](size_t index) { return index < units_.size() ? units_[index] : UINT32_MAX; };
    const auto children = [](uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); };
    size_t index = children(units_[0]);
    for (const uint8_t byte : text) {
      const uint32_t unit = unit_at(index ^= byte);
      if (byte == 0 || (unit & 0x800000FF) != byte) break;
      index ^= children(unit);
      if ((unit & 0x100) == 0) continue;
      const size_t offset = unit_at(index) & 0x7FFFFFFF;
      if (offset >= replacements_.size() || is_continuation_byte(replacements_[offset])) break;
      return replacements_.c_str() + offset;
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Normalizer::Step read_character_map(const JsonField& field) { return CharacterMap(field); }

}  // namespace zubda::tokenization
