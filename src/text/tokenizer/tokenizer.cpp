#include "text/tokenizer/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/json_field.h"
#include "base/text_file.h"
#include "base/utf8.h"
#include "store/gguf/pre_tokenizers.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bounds.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/rank_files.h"
#include "text/tokenizer/unigram.h"
#include "text/tokenizer/word_piece.h"

namespace zubda {

using namespace tokenization;
using namespace std::string_view_literals;

namespace {

std::string_view tokenizer_file_of(const ModelSource& source) {
  for (const std::string_view file : {"tokenizer.json"sv, kTekkenFile, kTiktokenFile, "vocab.txt"sv}) {
    if (source.has(file)) return file;
  }
  for (const char* other : {"tokenizer.model", "vocab.json"}) {
    if (!source.has(other)) continue;
    fail(
        "{} has {} but no tokenizer.json; write one with transformers: "
        "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
        source.name(), other);
  }
  fail("{} has no tokenizer.json; copy it there from the model's repository", source.name());
}

/// In the terms of tokenizer.json.
Json read_tokenizer_file(const ModelSource& source, std::string_view file) {
  if (file == "vocab.txt") return describe_vocab_file(source);
  const std::string name = source.name_of(file);
  std::string text = source.read(file);
  // The parser checks UTF-8 itself, so a file that begins as plain JSON is spared a second pass.
  if (!text.starts_with('{')) text = decode_text(std::move(text), name);
  if (text.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder", name);
  }
  if (file == kTekkenFile) return describe_tekken(std::move(text), source);
  if (file == kTiktokenFile) return describe_tiktoken(text, source);
  Json root = Json::parse(text, name);
  mend_tekken_pattern(root, source);
  return root;
}

using Model = std::variant<Bpe, Unigram, WordPiece>;

Model read_model(const JsonField& field, const gguf::TokenizerFields* lists) {
  if (WordPiece::describes(field)) return Model(std::in_place_type<WordPiece>, field);
  if (Unigram::describes(field)) return Model(std::in_place_type<Unigram>, field);
  return Model(std::in_place_type<Bpe>, field, lists);
}

/// See Passage::literal.
std::string literal_mask(size_t text_bytes, std::span<const ByteRange> ranges) {
  std::string mask(ranges.empty() ? 0 : text_bytes, '\0');
  for (const auto& [begin, end] : ranges) {
    if (begin > end || end > text_bytes) {
      fail("the literal range [{}, {}) is not within the text's {} bytes", begin, end, text_bytes);
    }
    std::fill_n(mask.data() + begin, end - begin, '\1');
  }
  return mask;
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(const JsonField& root, const gguf::TokenizerFields* lists = nullptr)
      : model(read_model(root["model"], lists)),
        normalizer(root["normalizer"]),
        added(root["added_tokens"], vocabulary(), normalizer),
        raw_tokens(added.by_id, /*normalized=*/false),
        normalized_tokens(added.by_id, /*normalized=*/true),
        pre_tokenizer(root["pre_tokenizer"]),
        post_processor(root["post_processor"], id_limit()),
        fresh_decoder(root["decoder"]),
        cuts_long_text(root["model"][gguf::kCutsLongTextKey].boolean_or(false)) {}

  const Vocabulary& vocabulary() const {
    return std::visit([](const auto& kind) -> const Vocabulary& { return kind.vocabulary(); }, model);
  }

  size_t id_limit() const {
    const size_t added_limit = added.by_id.empty() ? 0 : added.by_id.rbegin()->first + 1;
    return std::max(vocabulary().id_limit(), added_limit);
  }

  void decode(TokenId id, bool skip_special, Decoder& decoder, std::string& text) const {
    if (const auto found = added.by_id.find(id); found != added.by_id.end()) {
      if (!skip_special || !found->second.special) decoder.push(found->second.text, text);
    } else if (const std::optional<std::string_view> token = vocabulary().token(id)) {
      decoder.push(*token, text);
    }
  }

  Model model;
  Normalizer normalizer;
  AddedTokens added;
  AddedTokenSplitter raw_tokens;
  AddedTokenSplitter normalized_tokens;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  Decoder fresh_decoder;
  bool cuts_long_text;
};

Tokenizer Tokenizer::load(const ModelSource& source) {
  if (const gguf::Header* header = source.gguf_header()) return load(*header);
  const std::string_view file = tokenizer_file_of(source);
  const Json root = read_tokenizer_file(source, file);
  const auto parts = std::make_shared<Parts>(JsonField(root, source.name_of(file)));
  if ((file == kTekkenFile || file == kTiktokenFile) && parts->vocabulary().count() != parts->id_limit())
    fail("{} has a token twice; copy it again from the model's repository", source.name_of(file));
  return Tokenizer(parts);
}

JsonField Tokenizer::describe(const ModelSource& source) {
  const std::string_view file = tokenizer_file_of(source);
  return JsonField::owning(read_tokenizer_file(source, file), source.name_of(file));
}

Tokenizer Tokenizer::load(const gguf::Header& header) {
  gguf::TokenizerFields fields(header);
  const Json steps = std::move(fields.steps);
  return Tokenizer(std::make_shared<Parts>(JsonField(steps, header.source()), &fields));
}

uint64_t Tokenizer::usual_bytes(const ModelSource& source) {
  const gguf::Header* header = source.gguf_header();
  if (header == nullptr) {
    if (const auto bytes = source.size_of("tokenizer.json")) return 4 * *bytes;
    if (const auto bytes = source.size_of(kTekkenFile)) return 5 * *bytes;
    return 12 * source.size_of(kTiktokenFile).value_or(0);
  }
  return header->held_bytes() + 64 * (*header)[gguf::kTokensKey].size() +
         52 * (*header)["tokenizer.ggml.merges"].size() + 32 * (*header)["tokenizer.ggml.scores"].size();
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, std::span<const ByteRange> literal) const {
  check_text_size(text.size());
  if (const size_t offset = find_invalid_utf8(text); offset != std::string_view::npos) {
    fail("the text is not valid UTF-8 at byte {}; convert it to UTF-8", offset);
  }
  const std::string mask = literal_mask(text.size(), literal);

  std::vector<TokenId> ids;
  const Bpe* bpe = std::get_if<Bpe>(&parts_->model);
  std::optional<Merger> merger;
  if (bpe != nullptr) merger.emplace(bpe->make_merger());
  const Unigram* unigram = std::get_if<Unigram>(&parts_->model);
  // A Unigram model has the special tokens among its pieces too.
  const auto is_barred = [&](TokenId id) {
    const auto found = parts_->added.by_id.find(id);
    return !literal.empty() && found != parts_->added.by_id.end() && found->second.special;
  };
  size_t words = 0;
  const PreTokenizer::Emit encode_word = [&](const Passage& word) {
    if (++words % 65536 == 0) throw_if_interrupted();
    if (unigram != nullptr) return unigram->encode(word.text, is_barred, ids);
    merger ? bpe->encode(word.text, *merger, ids) : std::get<WordPiece>(parts_->model).encode(word.text, ids);
  };
  const auto encode_part = [&](const Passage& raw) {
    PassageCopy storage;
    parts_->normalized_tokens.split(
        parts_->normalizer.normalize(raw, storage), ids,
        [&](const Passage& plain) { parts_->pre_tokenizer.split(plain, encode_word); });
  };
  parts_->raw_tokens.split({text, mask, /*at_start=*/true}, ids, [&](const Passage& gap) {
    parts_->cuts_long_text ? cut_long_text(gap, encode_part) : encode_part(gap);
  });
  return ids;
}

std::vector<TokenId> Tokenizer::add_special_tokens(std::vector<TokenId> ids) const {
  const auto& [before, after] = parts_->post_processor;
  // The text may begin with the BOS alone, or with all that the template puts first.
  const auto already_there = std::ranges::mismatch(before, ids).in2;
  ids.insert(ids.erase(ids.begin(), already_there), before.begin(), before.end());
  ids.insert(ids.end(), after.begin(), after.end());
  return ids;
}

std::optional<TokenId> Tokenizer::beginning_token() const {
  if (parts_->post_processor.before.empty()) return std::nullopt;
  return parts_->post_processor.before.front();
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special) const {
  Decoder decoder = parts_->fresh_decoder;
  std::string text;
  for (const TokenId id : ids) parts_->decode(id, skip_special, decoder, text);
  decoder.flush(Decoder::Release::kAll, text);
  return text;
}

std::string Tokenizer::bytes_of(TokenId id) const {
  const auto added = parts_->added.by_id.find(id);
  if (added == parts_->added.by_id.end())
    return parts_->fresh_decoder.bytes_of(parts_->vocabulary().token(id).value_or(""));
  return added->second.special ? "" : parts_->fresh_decoder.bytes_of(added->second.text);
}

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  const std::optional<TokenId> added = parts_->added.find(token);
  return added ? added : parts_->vocabulary().find(token);
}

std::span<const std::string> Tokenizer::special_tokens() const { return parts_->added.special_contents; }

size_t Tokenizer::size() const { return parts_->id_limit(); }

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, std::span<const TokenId> preceding)
    : parts_(tokenizer.parts_), decoder_(parts_->fresh_decoder) {
  for (const TokenId id : preceding) push(id);
  std::string prompt_tail;
  decoder_.flush(Decoder::Release::kWholeCharacters, prompt_tail);
}

std::string StreamDecoder::push(TokenId id) {
  std::string text;
  parts_->decode(id, /*skip_special=*/true, decoder_, text);
  return text;
}

std::string StreamDecoder::finish() {
  std::string text;
  decoder_.flush(Decoder::Release::kAll, text);
  return text;
}

}  // namespace zubda
