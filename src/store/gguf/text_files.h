#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/gguf/header.h"

// The files in which transformers keeps what GGUF has under "tokenizer.": tokenizer.json,
// tokenizer_config.json, chat_template.jinja and additional_chat_templates/NAME.jinja.
namespace zubda::gguf {

/// Those that the metadata can give.
std::vector<std::string> text_file_names(const Header& header);
bool has_text_file(const Header& header, const Path& file);

/// Nothing if there is no such file. tokenizer.json is slow to make, so Tokenizer::load does without it.
std::optional<std::string> text_file(const Header& header, const Path& file);

}  // namespace zubda::gguf
