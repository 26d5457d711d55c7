#pragma once

#include "text/chat/jinja/syntax.h"
#include "text/chat/jinja/token_stream.h"

namespace zubda::jinja {

/// Jinja's expressions, by recursive descent.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  /// Where a statement has an `if` of its own, `conditional` is false and `a if b` is left unread.
  Node expression(bool conditional = true);
  /// An expression, or a tuple of them without brackets.
  Node expressions(bool conditional = true);
  /// `name` or `name(arguments)`, applied to `subject`.
  Node filter(Node subject);

 private:
  Node binary(size_t level);
  Node comparison();
  Node unary();
  Node primary();
  Node number();
  Node collection(NodeKind kind, std::string_view closer);
  Node postfix(Node object);
  Node subscript(Node object);
  Node test(Node subject);
  Node with_arguments(Node call);
  Node wrap(NodeKind kind, Node first_child, std::string text = {}) const;

  TokenStream& tokens_;
  size_t depth_ = 0;
};

}  // namespace zubda::jinja
