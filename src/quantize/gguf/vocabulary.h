#pragma once

#include "store/gguf/header_writer.h"
#include "store/model_source.h"

namespace zubda::gguf {

/// Adds the tokenizer, the chat templates and the sampling settings of a model that is not from GGUF.
void describe_vocabulary(const ModelSource& source, std::string_view architecture, size_t size,
                         Metadata& metadata);

/// Refuses a tokenizer that would give other ids once it is read back.
void require_same_tokens(const ModelSource& source, const ModelSource& read_back);

}  // namespace zubda::gguf
