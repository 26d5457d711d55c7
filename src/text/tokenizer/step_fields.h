#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_field.h"

namespace zubda::tokenization {

/// The steps of one stage of tokenizer.json, in order. A "Sequence" gives way to the list under `list_key`.
std::vector<JsonField> flatten_steps(const JsonField& stage, std::string_view list_key);

/// Throws an error that names the field's value and the `supported` ones.
[[noreturn]] void refuse_unsupported(const JsonField& field, std::string_view supported);

/// A string of exactly one character.
const std::string& read_character(const JsonField& field);

/// Empty if `text` is not base64.
std::string from_base64(std::string_view text);

/// The settings that the Metaspace pre-tokenizer and decoder share.
struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };

  explicit Metaspace(const JsonField& step);

  std::string replacement;
  Prepend prepend = Prepend::kAlways;
};

}  // namespace zubda::tokenization
