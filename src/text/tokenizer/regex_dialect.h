#pragma once

#include <string>
#include <string_view>

namespace zubda::tokenization {

/// Rewrites an Oniguruma expression, the dialect of tokenizer.json, so that PCRE2 finds the same matches.
/// A construct whose meaning may differ throws an Error with the rest of a sentence: "uses ...".
std::string translate_regex(std::string_view source);

}  // namespace zubda::tokenization
