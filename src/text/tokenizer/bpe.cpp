#include "text/tokenizer/bpe.h"

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/step_fields.h"
#include "text/tokenizer/unicode.h"

namespace zubda::tokenization {
namespace {

/// Gives back `model` if it is a kind of BPE that is implemented.
const JsonField& supported(const JsonField& model) {
  model.object();
  const JsonField type = model["type"];
  if (type.string_or("BPE") != "BPE") refuse_unsupported(type, "BPE, Unigram, WordPiece");
  // Older files name no type.
  if (!type.present() && !model["merges"].present())
    model.refuse("has no merges; only BPE, Unigram and WordPiece are supported");
  if (model["dropout"].number_or(0) != 0) {
    model["dropout"].refuse("would make the tokens random; set it to null");
  }
  for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].string_or("").empty()) refuse_unsupported(model[affix], "none");
  }
  return model;
}

}  // namespace

Bpe::Bpe(const JsonField& model, const gguf::TokenizerFields* lists)
    : vocabulary_(lists != nullptr ? Vocabulary(*lists) : Vocabulary(supported(model)["vocab"])),
      merges_(lists != nullptr ? MergeTable(*lists, vocabulary_) : MergeTable(model, vocabulary_)),
      fuse_unknown_(model["fuse_unk"].boolean_or(false)),
      ignore_merges_(model["ignore_merges"].boolean_or(false)) {
  if (model["unk_token"].present()) unknown_token_ = model["unk_token"].string();
  byte_ids_.fill(kNoToken);
  if (!model["byte_fallback"].boolean_or(false)) return;
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] = vocabulary_.find(fmt::format("<0x{:02X}>", byte)).value_or(kNoToken);
  }
}

void Bpe::encode(std::string_view word, Merger& merger, std::vector<TokenId>& out) const {
  if (const std::optional<TokenId> whole = ignore_merges_ ? vocabulary_.find(word) : std::nullopt) {
    out.push_back(*whole);
    return;
  }
  // As in `tokenizers`, the unknown token waits for the next known character, even past fallback bytes.
  TokenId waiting = kNoToken;
  const auto add_waiting = [&] {
    if (waiting != kNoToken) merger.add(waiting);
    waiting = kNoToken;
  };
  std::string_view previous;  // The last character, if it was a token.
  while (!word.empty()) {
    const std::string_view character = first_character(word);
    word.remove_prefix(character.size());
    if (const std::optional<TokenId> id = vocabulary_.find(character)) {
      add_waiting();
      // SentencePiece models see a whole text as one word. These cuts keep their runs short.
      if (!previous.empty() && !merges_.may_join(previous, character)) merger.flush(out);
      merger.add(*id);
      previous = character;
      continue;
    }
    previous = {};
    if (can_spell_in_bytes(character)) {
      for (const char byte : character) merger.add(byte_ids_[static_cast<uint8_t>(byte)]);
    } else {
      if (!fuse_unknown_) add_waiting();
      waiting = unknown_id(character);
    }
  }
  add_waiting();
  merger.flush(out);
}

bool Bpe::can_spell_in_bytes(std::string_view character) const {
  return std::ranges::all_of(character,
                             [&](char byte) { return byte_ids_[static_cast<uint8_t>(byte)] != kNoToken; });
}

TokenId Bpe::unknown_id(std::string_view character) const {
  if (!unknown_token_) return kNoToken;  // The character is dropped, as it was in training.
  const std::optional<TokenId> id = vocabulary_.find(*unknown_token_);
  if (!id) {
    fail(
        "tokenizer.json: model.vocab has neither {} nor the unk_token {}; remove that character from the "
        "text",
        quote(character), quote(*unknown_token_));
  }
  return *id;
}

}  // namespace zubda::tokenization
