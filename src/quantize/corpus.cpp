#include "quantize/corpus.h"

#include <set>
#include <unordered_set>

#include "base/error.h"
#include "base/progress.h"
#include "base/prose_file.h"
#include "base/resources.h"
#include "base/units.h"
#include "engine/generate/sampler.h"
#include "engine/load_model.h"
#include "quantize/memory_needs.h"
#include "quantize/openings.h"

namespace zubda {
namespace {

constexpr size_t kFewestTokens = 2048;
constexpr size_t kFewestDistinctTokens = 20;
/// Far more than calibration and training take.
constexpr size_t kMostTextBytes = 256 << 20;

/// Leaves out held-out sequences of which more than a quarter also stands in the seen ones.
void drop_repeats(Corpus& corpus) {
  constexpr size_t kPhraseTokens = 32;
  const auto for_each_phrase = [](const Tokens& tokens, const auto& visit) {
    for (size_t first = 1; first + kPhraseTokens <= tokens.size(); ++first)
      visit(std::string_view(reinterpret_cast<const char*>(&tokens[first]), kPhraseTokens * sizeof(TokenId)));
  };
  std::unordered_set<std::string_view> fresh;
  for (const Tokens& tokens : corpus.held_out)
    for_each_phrase(tokens, [&](std::string_view phrase) { fresh.insert(phrase); });
  for (const Tokens& tokens : corpus.seen)
    for_each_phrase(tokens, [&](std::string_view phrase) { fresh.erase(phrase); });
  std::vector<Tokens> kept;
  for (const Tokens& tokens : corpus.held_out) {
    size_t repeated = 0;
    for_each_phrase(tokens, [&](std::string_view phrase) { repeated += fresh.contains(phrase) ? 0 : 1; });
    if (repeated <= tokens.size() / 4) kept.push_back(tokens);
  }
  corpus.held_out = std::move(kept);
}

/// For an engine that holds so many bytes of weights.
uint64_t memory_to_write(uint64_t weight_bytes) { return weight_bytes / 3 * 4 + (64 << 20); }

void write_together(Engine& engine, size_t first, size_t length, std::span<Tokens> texts,
                    Progress& progress) {
  std::vector<Sequence> sequences;
  std::vector<Sampler> samplers;
  for (size_t i = 0; i < texts.size(); ++i) {
    sequences.push_back(engine.new_sequence());
    samplers.emplace_back(SamplingOptions{.temperature = 1, .seed = first + i});
    texts[i].reserve(length);
  }
  for (;;) {
    std::vector<Feed> feeds;
    std::vector<size_t> fed;
    for (size_t i = 0; i < texts.size(); ++i) {
      if (texts[i].size() == length) continue;
      feeds.push_back({&sequences[i], std::span(texts[i]).subspan(sequences[i].length()), 1});
      fed.push_back(i);
    }
    if (feeds.empty()) return;
    engine.feed(feeds, [&](size_t i, size_t /*position*/, std::span<const float> logits) {
      texts[fed[i]].push_back(samplers[fed[i]].sample(logits, texts[fed[i]]));
    });
    progress.advance(feeds.size());
  }
}

}  // namespace

Corpus Corpus::from_file(const Path& path, const Tokenizer& tokenizer, const DecoderConfig& config,
                         const Runtime& runtime) {
  const auto require_room = [&](uint64_t text_bytes) {
    require_memory(runtime, resident_bytes() + kTokenizingBytesPerByte * text_bytes,
                   "reading " + path.string(), "give less text");
  };
  if (std::error_code ignored; is_regular_file(path, ignored) && file_size(path) <= kMostTextBytes)
    require_room(file_size(path));
  const Tokens tokens = [&] {
    const std::string text = read_prose(path, kMostTextBytes);
    require_room(text.size() -
                 text.size() / kTokenizingBytesPerByte);  // For a pipe. The text itself is now held.
    return tokenizer.encode(text);
  }();
  if (tokens.size() < kFewestTokens) {
    fail("{} has {}, too little to calibrate on; give at least {} tokens, better 20,000, or leave out --data",
         path.string(), counted(tokens.size(), "token"), with_commas(kFewestTokens));
  }
  const std::set<TokenId> distinct(tokens.begin(), tokens.end());
  if (distinct.size() < kFewestDistinctTokens)
    fail("{} has only {}; give real text, or leave out --data", path.string(),
         counted(distinct.size(), "distinct token"));
  if (static_cast<size_t>(*distinct.rbegin()) >= config.vocabulary) {
    fail("{} has token {}, outside the model's vocabulary of {}; check that tokenizer.json is of this model",
         path.string(), *distinct.rbegin(), config.vocabulary);
  }
  const size_t length = std::min(kSequenceTokens, config.max_positions);
  const size_t count = tokens.size() / length;
  const size_t held = std::clamp<size_t>(count / 5, 1, kHeldOutSequences);
  Corpus corpus;
  for (size_t index = 0; index < count; ++index) {
    Tokens& sequence = (index + held < count ? corpus.seen : corpus.held_out)
                           .emplace_back(&tokens[index * length], &tokens[index * length] + length);
    sequence[0] = tokenizer.beginning_token().value_or(sequence[0]);
  }
  drop_repeats(corpus);
  if (corpus.held_out.empty())
    fail("the end of {} repeats what comes before, so it cannot check quality; give text without repeats",
         path.string());
  return corpus;
}

std::vector<Tokens> Corpus::sample(size_t count) const {
  count = std::min(count, seen.size());
  std::vector<Tokens> chosen;
  while (chosen.size() < count) chosen.push_back(seen[chosen.size() * seen.size() / count]);
  return chosen;
}

std::string Corpus::fingerprint() const {
  const std::string text = as_text(seen) + as_text(held_out);
  return fmt::format("{:016x}", checksum_of(std::as_bytes(std::span(text))));
}

uint64_t Writer::least_bytes(const Inventory& inventory) {
  return memory_to_write(inventory.weight_count / (inventory.is_of_8_bits ? 1 : 2));
}

std::vector<Tokens> Writer::write(size_t first, size_t count, size_t length) const {
  const bool roomy = memory_to_write(inventory.weight_count) <= runtime.ram.capacity();
  const Openings openings(source, tokenizer, config.vocabulary);
  std::vector<Tokens> texts(count);
  size_t to_write = 0;
  for (size_t i = 0; i < count; ++i) {
    texts[i] = openings.at(first + i, std::max<size_t>(length / 2, 1));
    to_write += length - texts[i].size();
  }
  const std::string starts = as_text(texts);
  const std::string name = fmt::format("text-{}-{}-{}-q{}", first, length,
                                       checksum_of(std::as_bytes(std::span(starts))), roomy ? 8 : 4);
  if (std::optional<Record> record = cache.find(name)) {
    for (Tokens& text : texts) text = record->take<TokenId>();
    return texts;
  }
  const uint64_t available = runtime.ram.capacity();
  if (!roomy)
    note(
        "Memory is short, so the model writes its text from 4-bit weights, and the result will differ from a "
        "larger machine's");
  runtime.count_process();
  const std::unique_ptr<Engine> engine = load_model(runtime, source,
                                                    {.context = length,
                                                     .weights = inventory.is_of_8_bits ? WeightForm::kLossless
                                                                : roomy                ? WeightForm::kQ8
                                                                                       : WeightForm::kQ4});

  const size_t together =
      std::clamp<uint64_t>(available / 8 / engine->decoder().state_bytes_at(length), 1, 48);
  Progress progress("Writing text", to_write, Progress::Unit::kItems);
  for (size_t done = 0; done < count; done += together)
    write_together(*engine, first + done, length,
                   std::span(texts).subspan(done, std::min(together, count - done)), progress);
  Record record;
  for (const Tokens& text : texts) record.put(text);
  cache.keep(name, record);
  return texts;
}

std::string as_text(std::span<const Tokens> sequences) {
  Record record;
  for (const Tokens& tokens : sequences) record.put(tokens);
  return record.bytes();
}

}  // namespace zubda
