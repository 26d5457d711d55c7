#pragma once

#include "text/tokenizer/normalizer.h"

namespace zubda::tokenization {

/// The "Precompiled" normalizer, from its precompiled_charsmap: SentencePiece's table of replacements.
Normalizer::Step read_character_map(const JsonField& field);

}  // namespace zubda::tokenization
