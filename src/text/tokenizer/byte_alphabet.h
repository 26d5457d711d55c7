#pragma once

#include <string>
#include <string_view>

// Byte-level vocabularies spell each byte as a visible character. The 188 bytes that are visible in Latin-1
// stand for themselves; the other 68 take U+0100 and up, in order, which makes a space "Ġ".
namespace zubda::tokenization {

std::string spell_bytes(std::string_view bytes);

/// The bytes that `token` spells. A token with any character outside the alphabet stands for itself.
std::string spelled_bytes(std::string_view token);

}  // namespace zubda::tokenization
