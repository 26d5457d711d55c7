#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace zubda::jinja {

enum class TokenKind {
  kData,
  kOutputBegin,
  kStatementBegin,
  kTagEnd,
  kName,
  kString,
  kInteger,
  kFloat,
  kSymbol,
  kEnd
};

struct Token {
  TokenKind kind;
  std::string text;  ///< A string's has its escapes resolved.
  int line;
};

/// Cuts a template into tokens, the last being kEnd, and removes the white space that Jinja removes with
/// trim_blocks and lstrip_blocks. `line` follows the work, so that the caller can place an error.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace zubda::jinja
