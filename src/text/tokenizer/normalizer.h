#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "base/json_field.h"
#include "text/tokenizer/passage.h"

namespace zubda::tokenization {

/// The "normalizer" of tokenizer.json: edits the text before it is cut into words.
class Normalizer {
 public:
  using Step = std::function<void(std::string_view text, Rewriter& rewriter)>;

  explicit Normalizer(const JsonField& field);

  /// The result points into `storage`, or is `passage` itself if there are no steps.
  Passage normalize(Passage passage, PassageCopy& storage) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace zubda::tokenization
