#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "text/chat/jinja/strings.h"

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

/// The parser's cursor. `line` follows it, so that the caller can place an error.
class TokenStream {
 public:
  TokenStream(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {
    line_ = peek().line;
  }

  int line() const { return line_; }
  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  bool at(TokenKind kind) const { return peek().kind == kind; }
  /// Whether a token is a name or a symbol among the space-separated `words`.
  bool at(std::string_view words, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) &&
           is_one_of(token.text, words);
  }

  const std::string& next() {
    const Token& token = peek();
    line_ = token.line;
    ++at_;
    return token.text;
  }
  bool accept(std::string_view words) {
    const bool found = at(words);
    if (found) next();
    return found;
  }
  void expect(std::string_view word) {
    if (!accept(word)) refuse(quote(word));
  }
  const std::string& expect_name() {
    if (!at(TokenKind::kName)) refuse("a name");
    return next();
  }
  void expect_tag_end() {
    if (!at(TokenKind::kTagEnd)) refuse("the end of the tag");
    next();
  }
  /// For lists with commas: true if another item comes, false after passing `closer`.
  bool another_item(std::string_view closer, bool first) {
    if (!first && !at(closer) && !accept(",")) refuse(fmt::format("',' or '{}'", closer));
    return !accept(closer);
  }

  [[noreturn]] void refuse(std::string_view expected) {
    const bool ended = at(TokenKind::kEnd);
    fail("expected {}, but found {}", expected, ended ? "the end of the template" : quote(next()));
  }

 private:
  std::vector<Token> tokens_;
  int& line_;
  size_t at_ = 0;
};

}  // namespace zubda::jinja
