#include "text/tokenizer/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "base/utf8.h"
#include "text/tokenizer/bounds.h"

namespace zubda::tokenization {
namespace {

struct Alphabet {
  constexpr Alphabet() {
    byte_of.fill(-1);
    char32_t next_stand_in = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      character_of[byte] = visible ? byte : next_stand_in++;
      byte_of[character_of[byte]] = static_cast<int16_t>(byte);
    }
  }

  std::array<char32_t, 256> character_of{};
  std::array<int16_t, 256 + 68> byte_of{};  ///< -1 outside the alphabet.
};

constexpr Alphabet kAlphabet;

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) append_utf8(spelling, kAlphabet.character_of[static_cast<uint8_t>(byte)]);
  check_text_size(spelling.size());
  return spelling;
}

std::string spelled_bytes(std::string_view token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const Utf8Char next = decode_utf8(rest);
    if (next.code >= kAlphabet.byte_of.size() || kAlphabet.byte_of[next.code] < 0) return std::string(token);
    bytes += static_cast<char>(kAlphabet.byte_of[next.code]);
    rest.remove_prefix(next.length);
  }
  return bytes;
}

}  // namespace zubda::tokenization
