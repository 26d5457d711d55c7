#include "text/tokenizer/pre_tokenizer.h"

#include <span>

#include "base/utf8.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/step_fields.h"
#include "text/tokenizer/unicode.h"

namespace zubda::tokenization {
namespace {

using Emit = PreTokenizer::Emit;
using Step = PreTokenizer::Step;

/// GPT-2's expression, which ByteLevel implies.
constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
/// Digits follows Unicode 17, one version ahead of the regular expressions.
constexpr std::string_view kDigit = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

/// What becomes of a delimiter.
enum class Behavior { kIsolated, kRemoved, kContiguous, kMergedWithPrevious, kMergedWithNext };

struct Split {
  Pattern pattern;
  Behavior behavior = Behavior::kIsolated;
  bool invert = false;  ///< The delimiters are what lies between the matches.

  bool joins(bool previous_is_delimiter, bool is_delimiter) const {
    switch (behavior) {
      case Behavior::kContiguous: return previous_is_delimiter == is_delimiter;
      case Behavior::kMergedWithPrevious: return is_delimiter && !previous_is_delimiter;
      case Behavior::kMergedWithNext: return previous_is_delimiter && !is_delimiter;
      default: return false;
    }
  }

  void operator()(const Passage& passage, const Emit& emit) const {
    ByteRange piece;
    bool ends_in_delimiter = false;
    const auto close_piece = [&] {
      const bool removed = ends_in_delimiter && behavior == Behavior::kRemoved;
      if (piece.begin < piece.end && !removed) emit(passage.slice(piece.begin, piece.end));
      piece.begin = piece.end;
    };
    const auto advance = [&](size_t end, bool is_delimiter) {
      if (!joins(ends_in_delimiter, is_delimiter)) close_piece();
      piece.end = end;
      ends_in_delimiter = is_delimiter;
    };
    pattern.for_each_match(passage.text, [&](ByteRange match) {
      if (piece.end < match.begin) advance(match.begin, invert);
      advance(match.end, !invert);
    });
    if (piece.end < passage.text.size()) advance(passage.text.size(), invert);
    close_piece();
  }
};

Behavior read_behavior(const JsonField& field) {
  const std::string& name = field.string();
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Contiguous") return Behavior::kContiguous;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  refuse_unsupported(field, "Contiguous, Isolated, MergedWithNext, MergedWithPrevious, Removed");
}

/// Cuts at spaces, and around each punctuation mark.
void split_as_bert(const Passage& passage, const Emit& emit) {
  const std::string_view text = passage.text;
  size_t word = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = decode_utf8(text.substr(at));
    const BertClass kind = bert_class(next.code);
    const bool space = leading_space_bytes(text.substr(at, next.length)) != 0;
    if (space || kind == BertClass::kPunctuation) {
      if (word < at) emit(passage.slice(word, at));
      word = at + next.length;
      if (!space) emit(passage.slice(at, word));
    }
    at += next.length;
  }
  if (word < text.size()) emit(passage.slice(word, text.size()));
}

Step ensure_prefix(std::string prefix, bool only_at_start) {
  return [prefix = std::move(prefix), only_at_start](const Passage& piece, const Emit& emit) {
    if (piece.text.starts_with(prefix) || (only_at_start && !piece.at_start)) return emit(piece);
    emit({.text = prefix + std::string(piece.text), .at_start = piece.at_start});
  };
}

void add_byte_level(const JsonField& step, std::vector<Step>& steps) {
  if (step["add_prefix_space"].boolean()) steps.push_back(ensure_prefix(" ", false));
  if (step["use_regex"].boolean_or(true)) steps.emplace_back(Split{Pattern::regex(kByteLevelWords)});
  steps.emplace_back([](const Passage& piece, const Emit& emit) {
    emit({.text = spell_bytes(piece.text), .at_start = piece.at_start});
  });
}

void add_metaspace(const JsonField& step, std::vector<Step>& steps) {
  const Metaspace metaspace(step);
  steps.emplace_back(
      [space = Pattern::fixed(" "), mark = metaspace.replacement](const Passage& piece, const Emit& emit) {
        Rewriter rewriter(piece);
        rewriter.replace_all(space, mark);
        emit(rewriter.finish().view());
      });
  if (metaspace.prepend != Metaspace::Prepend::kNever) {
    steps.push_back(ensure_prefix(metaspace.replacement, metaspace.prepend == Metaspace::Prepend::kFirst));
  }
  if (step["split"].boolean_or(true)) {
    steps.emplace_back(Split{Pattern::fixed(metaspace.replacement), Behavior::kMergedWithNext});
  }
}

void run_steps(std::span<const Step> steps, const Passage& piece, const Emit& emit) {
  if (steps.empty()) return emit(piece);
  const std::span<const Step> later = steps.subspan(1);
  steps.front()(piece, [&later, &emit](const Passage& part) { run_steps(later, part, emit); });
}

}  // namespace

PreTokenizer::PreTokenizer(const JsonField& field) {
  for (const JsonField& step : flatten_steps(field, "pretokenizers")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel") {
      add_byte_level(step, steps_);
    } else if (type == "BertPreTokenizer") {
      steps_.emplace_back(split_as_bert);
    } else if (type == "Metaspace") {
      add_metaspace(step, steps_);
    } else if (type == "Split") {
      steps_.emplace_back(
          Split{Pattern::read(step["pattern"]), read_behavior(step["behavior"]), step["invert"].boolean()});
    } else if (type == "WhitespaceSplit") {
      steps_.emplace_back(Split{Pattern::regex(R"(\s+)"), Behavior::kRemoved});
    } else if (type == "Digits") {
      const bool individual = step["individual_digits"].boolean();
      steps_.emplace_back(
          Split{Pattern::regex(kDigit), individual ? Behavior::kIsolated : Behavior::kContiguous});
    } else {
      refuse_unsupported(step["type"],
                         "BertPreTokenizer, ByteLevel, Digits, Metaspace, Sequence, Split, WhitespaceSplit");
    }
  }
}

void PreTokenizer::split(const Passage& passage, const Emit& emit) const {
  if (!passage.text.empty()) run_steps(steps_, passage, emit);
}

}  // namespace zubda::tokenization
