#pragma once

#include "text/tokenizer/passage.h"

namespace zubda::tokenization {

/// NFD, NFC, NFKD or NFKC.
struct NormalForm {
  bool compatibility;
  bool composed;

  /// Makes the replacements that bring `text`, the rewriter's source, into this form.
  void operator()(std::string_view text, Rewriter& rewriter) const;
};

}  // namespace zubda::tokenization
