#pragma once

#include "quantize/layered_model.h"
#include "text/chat/chat_template.h"

namespace zubda {

/// How the texts that a model writes for its calibration begin. They take turns at what people use models
/// for: prose, chat in the model's template, code, and several languages.
class Openings {
 public:
  Openings(const ModelSource& source, const Tokenizer& tokenizer, size_t vocabulary);

  /// Of text number `index` in an endless series. At least one token, and at most `most`.
  Tokens at(size_t index, size_t most) const;

 private:
  const Tokenizer& tokenizer_;
  size_t vocabulary_;
  std::optional<ChatTemplate> template_;
};

}  // namespace zubda
