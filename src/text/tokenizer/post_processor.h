#pragma once

#include <vector>

#include "base/json_field.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda::tokenization {

/// The "post_processor" of tokenizer.json, as the ids that it puts around a single text.
struct PostProcessor {
  /// Ids must be below `id_limit`.
  PostProcessor(const JsonField& field, size_t id_limit);

  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

}  // namespace zubda::tokenization
