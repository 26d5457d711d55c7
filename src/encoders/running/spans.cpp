#include "encoders/running/spans.h"

#include "base/error.h"
#include "base/portable_math.h"
#include "base/utf8.h"
#include "encoders/running/token_places.h"
#include "engine/logits.h"

namespace zubda::encoders {
namespace {

constexpr size_t kMostAnswerTokens = 30;
constexpr size_t kMostOverlap = 128;

struct TextWindow {
  size_t begin;
  size_t end;
};

std::vector<TextWindow> windows_of(const TextPreparation& preparation, std::string_view text, size_t room) {
  // A window's first word may take another token without what stood before it.
  constexpr size_t kSpareTokens = 2;
  constexpr size_t kBytesForEachToken = 32;
  std::vector<TextWindow> windows;
  for (size_t begin = 0;;) {
    std::string_view piece = text.substr(begin, kBytesForEachToken * room);
    piece = piece.substr(0, find_invalid_utf8(piece));
    const std::vector<TokenId> ids = preparation.bare_tokens(piece);
    if (ids.size() <= room) {
      windows.push_back({begin, begin + piece.size()});
      if ((begin += piece.size()) == text.size()) return windows;
      continue;
    }
    const std::vector<TokenPlace> places = places_of(preparation.tokenizer(), ids, piece);
    const auto word_before = [&](size_t token) {
      for (size_t earlier = token; earlier > token / 2; --earlier) {
        if (places[earlier].starts_word) return earlier;
      }
      return token;
    };
    const size_t end = word_before(room - kSpareTokens);
    const size_t least = decode_utf8(piece).length;
    windows.push_back({begin, begin + std::max(places[end].begin, least)});
    begin += std::max(places[word_before(end - std::min(end / 4, kMostOverlap))].begin, least);
  }
}

/// A window's tokens.
struct Reading {
  size_t offset;  ///< Of the window, in the text.
  std::vector<TokenPlace> places;
  std::span<const float> logits;  ///< [token][label], of all that the model read.
  size_t first;                   ///< The first of `places`, among those.
};

/// Those that begin from `from` to `to`, with their labels.
void add_words(const Reading& reading, const Config& config, size_t from, size_t to,
               std::vector<Span>& words) {
  bool is_open = false;
  for (size_t token = 0; token < reading.places.size(); ++token) {
    const TokenPlace& place = reading.places[token];
    if (!place.starts_word && is_open) words.back().end = reading.offset + place.end;
    if (!place.starts_word || place.begin == place.end) continue;
    is_open = reading.offset + place.begin >= from && reading.offset + place.begin < to;
    const std::span<const float> logits =
        reading.logits.subspan((reading.first + token) * config.labels.size(), config.labels.size());
    const size_t label = index_of_highest(logits);
    if (is_open)
      words.push_back({reading.offset + place.begin, reading.offset + place.end,
                       portable::exp(logits[label] - log_partition(logits)), config.labels[label]});
  }
}

std::vector<Span> entities_among(const std::vector<Span>& words) {
  std::vector<Span> entities;
  double count = 0;
  for (const Span& word : words) {
    const bool begins = word.label.starts_with("B-");
    const std::string label = word.label.substr(begins || word.label.starts_with("I-") ? 2 : 0);
    if (begins || entities.empty() || entities.back().label != label) {
      entities.push_back({word.begin, word.end, 0, label});
      count = 0;
    }
    entities.back().end = word.end;
    entities.back().score += (word.score - entities.back().score) / ++count;
  }
  std::erase_if(entities, [](const Span& entity) { return entity.label == "O"; });
  return entities;
}

/// By the sum of the two logits. Unlike a probability, that can be compared between windows.
using Answers = std::multimap<float, Span, std::greater<>>;

void add_answers(const Reading& reading, size_t most, Answers& answers) {
  const std::vector<TokenPlace>& places = reading.places;
  // The model's first token stands for no answer, and takes its share of the probability.
  std::vector<float> starts = {reading.logits[0]};
  std::vector<float> ends = {reading.logits[1]};
  for (size_t token = reading.first; token < reading.first + places.size(); ++token) {
    starts.push_back(reading.logits[2 * token]);
    ends.push_back(reading.logits[2 * token + 1]);
  }
  const double total = log_partition(starts) + log_partition(ends);
  for (size_t first = 0; first < places.size(); ++first) {
    for (size_t last = first; last < std::min(places.size(), first + kMostAnswerTokens); ++last) {
      const float sum = starts[first + 1] + ends[last + 1];
      if (answers.size() == most && sum <= answers.rbegin()->first) continue;
      size_t begin = first;
      size_t end = last;
      while (begin > 0 && !places[begin].starts_word && places[begin].begin != places[begin].end) --begin;
      while (end + 1 < places.size() && !places[end + 1].starts_word) ++end;
      const Span span = {reading.offset + places[begin].begin, reading.offset + places[end].end,
                         portable::exp(sum - total)};
      const auto same = std::ranges::find_if(answers, [&](const auto& other) {
        return other.second.begin == span.begin && other.second.end == span.end;
      });
      if (span.begin >= span.end || (same != answers.end() && same->first >= sum)) continue;
      if (same != answers.end()) answers.erase(same);
      answers.emplace(sum, span);
      if (answers.size() > most) answers.erase(std::prev(answers.end()));
    }
  }
}

}  // namespace

std::vector<Span> find_spans(Session& session, const Model& model, const Example& example, size_t most) {
  constexpr size_t kLeastRoom = 8;
  const bool asks = model.config.task == Task::kAnswers;
  if (!example.problem.empty()) fail("{}", example.problem);
  if (asks != example.text_pair.has_value())
    fail("{}",
         asks ? "it has a question, but no context" : "it has a text_pair, but this model labels one text");
  if (!asks && !model.config.prompt.empty()) fail("a model that labels tokens cannot have a prompt");
  const std::string_view text = asks ? *example.text_pair : example.content;
  if (find_invalid_utf8(text) != std::string::npos) fail("it is not valid UTF-8; convert it");
  const size_t room = model.text->room_for_text(asks ? std::optional(example.content) : std::nullopt);
  if (room < kLeastRoom)
    fail("the model's {} tokens leave no room for the text; shorten the question", model.most_tokens());
  const std::vector<TextWindow> windows = windows_of(*model.text, text, room);

  std::vector<Span> words;
  Answers answers;
  const size_t node = model.graph.nodes.size() - 1;
  const auto border = [&](size_t window) {
    return window == 0                ? 0
           : window == windows.size() ? text.size()
                                      : (windows[window].begin + windows[window - 1].end) / 2;
  };
  for (size_t window = 0; window < windows.size(); ++window) {
    const std::string part(text.substr(windows[window].begin, windows[window].end - windows[window].begin));
    const Example piece = {.name = example.name,
                           .content = asks ? example.content : part,
                           .text_pair = asks ? std::optional(part) : std::nullopt};
    session.run({&piece, 1}, {&node, 1}, [&](const Session::Result& result) {
      if (!result.problem.empty()) fail("{}", result.problem);
      const Reading reading = {
          windows[window].begin,
          places_of(model.text->tokenizer(),
                    result.ids.subspan(result.last_text.first, result.last_text.count), part),
          result.outputs[0], result.last_text.first};
      asks ? add_answers(reading, most, answers)
           : add_words(reading, model.config, border(window), border(window + 1), words);
    });
  }
  if (!asks) return entities_among(words);
  std::vector<Span> best;
  for (const auto& [sum, span] : answers) best.push_back(span);
  return best;
}

}  // namespace zubda::encoders
