#include "text/tokenizer/vocabulary.h"

#include <bit>

#include "text/tokenizer/bounds.h"

namespace zubda::tokenization {

Vocabulary::Vocabulary(const JsonField& field) {
  const Json::Object& members = field.object();
  if (members.empty()) field.refuse("has no tokens");
  entries_.reserve(members.size());
  slots_.assign(std::bit_ceil(2 * members.size()), kNoEntry);
  for (const auto& [text, value] : members) {
    const auto* id = value.get_if<int64_t>();
    if (id == nullptr || *id < 0 || *id > kMaxTokenId) {
      field.refuse(fmt::format("gives {} the id {}, but ids must be whole numbers from 0 to {}", quote(text),
                               quote(value.dump()), kMaxTokenId));
    }
    uint32_t& slot = slots_[slot_of(text)];
    if (slot == kNoEntry) {
      slot = entries_.size();
      entries_.push_back({static_cast<uint32_t>(texts_.size()), static_cast<uint32_t>(text.size()), 0});
      texts_ += text;
    }
    entries_[slot].id = static_cast<TokenId>(*id);  // Of repeated keys, the last counts.
  }
  for (uint32_t entry = 0; entry < entries_.size(); ++entry) {
    const size_t id = entries_[entry].id;
    if (id >= entry_of_id_.size()) entry_of_id_.resize(id + 1, kNoEntry);
    entry_of_id_[id] = entry;
  }
}

Vocabulary::Vocabulary(const gguf::TokenizerFields& fields)
    : slots_(std::bit_ceil(2 * fields.tokens.size()), kNoEntry) {
  static_assert(gguf::kMaxArrayLength <= kMaxTokenId + 1);
  size_t bytes = 0;
  for (const std::string_view text : fields.tokens) bytes += text.size();
  texts_.reserve(bytes);
  entries_.reserve(fields.tokens.size());
  entry_of_id_.reserve(fields.tokens.size());
  for (size_t id = 0; id < fields.tokens.size(); ++id) {
    const std::string_view text = fields.tokens[id];
    if (text.empty()) continue;
    uint32_t& slot = slots_[slot_of(text)];
    if (slot != kNoEntry) fields.refuse_repeated(text);
    slot = entries_.size();
    entries_.push_back(
        {static_cast<uint32_t>(texts_.size()), static_cast<uint32_t>(text.size()), static_cast<TokenId>(id)});
    texts_ += text;
    entry_of_id_.resize(id, kNoEntry);
    entry_of_id_.push_back(slot);
  }
}

std::optional<TokenId> Vocabulary::find(std::string_view token) const {
  const uint32_t entry = slots_[slot_of(token)];
  if (entry == kNoEntry) return std::nullopt;
  return entries_[entry].id;
}

std::optional<std::string_view> Vocabulary::token(TokenId id) const {
  if (id < 0 || static_cast<size_t>(id) >= id_limit() || entry_of_id_[id] == kNoEntry) return std::nullopt;
  return text_of(entry_of_id_[id]);
}

std::string_view Vocabulary::text_of(uint32_t entry) const {
  return {texts_.data() + entries_[entry].offset, entries_[entry].length};
}

size_t Vocabulary::slot_of(std::string_view token) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(token) & mask;
  while (slots_[slot] != kNoEntry && text_of(slots_[slot]) != token) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace zubda::tokenization
