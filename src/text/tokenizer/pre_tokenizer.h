#pragma once

#include <functional>
#include <vector>

#include "base/json_field.h"
#include "text/tokenizer/passage.h"

namespace zubda::tokenization {

/// The "pre_tokenizer" of tokenizer.json: cuts a passage into the words that merges stay within.
/// Each piece goes through all later steps as soon as it is cut, so no list of pieces is ever built.
class PreTokenizer {
 public:
  using Emit = std::function<void(const Passage& piece)>;
  using Step = std::function<void(const Passage& piece, const Emit& emit)>;

  explicit PreTokenizer(const JsonField& field);

  /// Emits the words in order. None is empty.
  void split(const Passage& passage, const Emit& emit) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace zubda::tokenization
