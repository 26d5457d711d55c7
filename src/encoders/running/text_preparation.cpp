#include "encoders/running/text_preparation.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

namespace zubda::encoders {
namespace {

/// Far more than a token ever has. What lies beyond is not even tokenized.
constexpr size_t kBytesPerToken = 256;
/// For each byte of a text: its normalized copies, and the merging of a word that is all of it.
constexpr size_t kTokenizingBytes = 64;

/// A step of tokenizer.json, which may be one of a Sequence. Absent if there is none.
JsonField step_of(const JsonField& step, const char* list, std::string_view type) {
  for (const JsonField& part : step[list].present() ? step[list].items() : std::vector{step}) {
    if (part["type"].string_or("") == type) return part;
  }
  return step[type];
}

/// transformers builds the steps of BERT's and RoBERTa's tokenizers from tokenizer_config.json, whatever
/// tokenizer.json says.
void require_agreement(const JsonField& settings, const JsonField& file) {
  const std::string kind = settings["tokenizer_class"].string_or("");
  if (kind == "PreTrainedTokenizerFast" || kind == "TokenizersBackend") return;
  const auto require = [&](const char* key, bool used) {
    if (settings[key].boolean_or(used) != used)
      settings[key].refuse(
          fmt::format("is {}, but tokenizer.json says otherwise; make them agree with AutoTokenizer."
                      "from_pretrained(folder).save_pretrained(folder)",
                      !used));
  };
  if (const JsonField bert = step_of(file["normalizer"], "normalizers", "BertNormalizer"); bert.present()) {
    require("do_lower_case", bert["lowercase"].boolean());
    require("strip_accents", bert["strip_accents"].boolean_or(bert["lowercase"].boolean()));
    require("tokenize_chinese_chars", bert["handle_chinese_chars"].boolean());
  }
  if (const JsonField bytes = step_of(file["pre_tokenizer"], "pretokenizers", "ByteLevel"); bytes.present())
    require("add_prefix_space", bytes["add_prefix_space"].boolean_or(true));
}

void require_added_tokens(const JsonField& added, const Tokenizer& tokenizer) {
  for (const auto& [id, value] : added.present() ? added.object() : Json::Object()) {
    const JsonField token(value, "tokenizer_config.json");
    if (!token["special"].boolean_or(false) && !tokenizer.find(token["content"].string()))
      added[id].refuse("is a token that the tokenizer's other files lack; save the tokenizer again");
  }
}

std::string in_lower_case(std::string_view text) {
  std::string lower;
  while (!text.empty()) {
    const Utf8Char next = decode_utf8(text);
    tokenization::append_lower_case(lower, next.code);
    text.remove_prefix(next.length);
  }
  return lower;
}

}  // namespace

TextPreparation::TextPreparation(const ModelSource& source, const Config& config, size_t most_tokens)
    : tokenizer_(Tokenizer::load(source)),
      prompt_(config.prompt),
      lower_case_(config.lower_case),
      most_tokens_(most_tokens) {
  if (tokenizer_.add_special_tokens({}).size() >= most_tokens)
    fail("{} takes too few tokens to hold any text; correct its configs", source.name());
  const JsonField settings = source.json("tokenizer_config.json");
  const JsonField file = source.json("tokenizer.json");
  require_agreement(settings, file);
  require_added_tokens(settings["added_tokens_decoder"], tokenizer_);
  const JsonField side = settings["truncation_side"];
  if (side.string_or("left") != "left" && side.string() != "right") side.refuse("must be left or right");
  cuts_start_ =
      side.present() ? side.string() == "left" : file["truncation"]["direction"].string_or("") == "Left";
  read_pair_template(file["post_processor"]);
  if (const JsonField inputs = settings["model_input_names"];
      inputs.present() && std::ranges::none_of(inputs.items(), [](const JsonField& name) {
        return name.string() == "token_type_ids";
      }))
    second_type_piece_ = SIZE_MAX;
}

void TextPreparation::read_pair_template(const JsonField& processor) {
  const JsonField general = step_of(processor, "processors", "TemplateProcessing");
  if (!general.present()) {
    const std::vector<TokenId> ends = tokenizer_.add_special_tokens({});
    if (ends.size() != 2) return;
    pair_template_ = {ends[0], kFirstText, ends[1], kSecondText, ends[1]};
    if (step_of(processor, "processors", "RobertaProcessing").present()) {
      pair_template_.insert(pair_template_.begin() + 2, ends[1]);
    } else {
      second_type_piece_ = 3;
    }
    return;
  }
  std::vector<TokenId> pieces;
  for (const JsonField& entry :
       general["pair"].present() ? general["pair"].items() : std::vector<JsonField>()) {
    const JsonField piece = entry["Sequence"].or_else(entry["SpecialToken"]);
    const int64_t type = piece["type_id"].integer_or(0, 0, INT32_MAX);
    if (type == 1) second_type_piece_ = std::min(second_type_piece_, pieces.size());
    if (type > 1 || (type == 0 && second_type_piece_ != SIZE_MAX) || pieces.size() >= most_tokens_) return;
    if (entry["Sequence"].present()) {
      pieces.push_back(piece["id"].string() == "A" ? kFirstText : kSecondText);
      continue;
    }
    for (const JsonField& id : general["special_tokens"][piece["id"].string()]["ids"].items())
      pieces.push_back(static_cast<TokenId>(id.integer(0, static_cast<int64_t>(tokenizer_.size()) - 1)));
  }
  if (std::ranges::count(pieces, kFirstText) == 1 && std::ranges::count(pieces, kSecondText) == 1)
    pair_template_ = std::move(pieces);
}

uint64_t TextPreparation::ample_bytes() const {
  return kTokenizingBytes * (prompt_.size() + kBytesPerToken * most_tokens_);
}

TextPreparation::Tokens TextPreparation::tokenize(std::string_view prompt, std::string_view text,
                                                  uint64_t memory_bytes) const {
  if (find_invalid_utf8(text) != std::string::npos) fail("it is not valid UTF-8; convert it");
  const size_t most = kBytesPerToken * most_tokens_;
  const bool cut = text.size() > most;
  if (cut && cuts_start_) {
    prompt = "";
    text.remove_prefix(text.size() - most);
    while (tokenization::is_continuation_byte(text[0])) text.remove_prefix(1);
  } else if (cut) {
    text = text.substr(0, std::min(most, find_invalid_utf8(text.substr(0, most))));
  }
  if (const uint64_t needed = kTokenizingBytes * (prompt.size() + text.size()); needed > memory_bytes)
    fail("it may take {} to tokenize, and the budget leaves {}; raise --ram, or shorten it",
         format_bytes(needed), format_bytes(memory_bytes));
  std::string whole = fmt::format("{}{}", prompt, text);
  if (lower_case_) whole = in_lower_case(whole);
  // A "[SEP]" that a user wrote is text; one in the model's own prompt is the token.
  const ByteRange literal = {lower_case_ ? in_lower_case(prompt).size() : prompt.size(), whole.size()};
  return {.ids = tokenizer_.encode(whole, {&literal, 1}), .cut = cut};
}

void TextPreparation::shorten(Tokens& tokens, size_t count) const {
  std::vector<TokenId>& ids = tokens.ids;
  if (ids.size() <= count) return;
  tokens.cut = true;
  const auto kept = static_cast<ptrdiff_t>(count);
  ids = cuts_start_ ? std::vector(ids.end() - kept, ids.end()) : std::vector(ids.begin(), ids.begin() + kept);
}

size_t TextPreparation::room_for_text(const std::optional<std::string>& first) const {
  const size_t marks =
      first ? std::max<size_t>(pair_template_.size(), 2) - 2 : tokenizer_.add_special_tokens({}).size();
  return most_tokens_ -
         std::min(most_tokens_, marks + tokenize(prompt_, first.value_or(""), UINT64_MAX).ids.size());
}

TextPreparation::Tokens TextPreparation::apply(std::string_view text, const std::optional<std::string>& pair,
                                               uint64_t memory_bytes) const {
  Tokens first = tokenize(prompt_, text, memory_bytes);
  if (!pair) {
    shorten(first, most_tokens_ - tokenizer_.add_special_tokens({}).size());
    first.last_text = {tokenizer_.beginning_token() ? 1U : 0U, first.ids.size()};
    first.ids = tokenizer_.add_special_tokens(std::move(first.ids));
    first.ids.shrink_to_fit();
    return first;
  }
  if (pair_template_.empty() || pair_template_.size() > most_tokens_)
    fail("the model's tokenizer has no supported template for two texts; leave out text_pair");
  const size_t room = most_tokens_ + 2 - pair_template_.size();
  const size_t first_count = first.ids.size();
  shorten(first, room);
  Tokens second = tokenize("", *pair, memory_bytes);
  // The shorter text keeps up to half of the room, and the longer one the rest.
  Tokens& shorter = first_count <= second.ids.size() ? first : second;
  shorten(shorter, room / 2);
  shorten(&shorter == &first ? second : first, room - shorter.ids.size());
  Tokens joined = {.ids = {}, .cut = first.cut || second.cut};
  for (size_t place = 0; place < pair_template_.size(); ++place) {
    if (place == second_type_piece_) joined.second_type = joined.ids.size();
    const TokenId piece = pair_template_[place];
    const std::span<const TokenId> ids = piece == kFirstText    ? first.ids
                                         : piece == kSecondText ? std::span<const TokenId>(second.ids)
                                                                : std::span(&piece, 1);
    if (piece == kSecondText) joined.last_text = {joined.ids.size(), ids.size()};
    joined.ids.insert(joined.ids.end(), ids.begin(), ids.end());
  }
  joined.ids.shrink_to_fit();
  return joined;
}

}  // namespace zubda::encoders
