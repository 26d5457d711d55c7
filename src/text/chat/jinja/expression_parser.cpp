#include "text/chat/jinja/expression_parser.h"

#include <array>
#include <charconv>

#include "text/chat/jinja/budget.h"

namespace zubda::jinja {
namespace {

// From the loosest to the tightest; all group to the left. `not` and comparisons come after the logic levels.
constexpr std::array<std::string_view, 6> kOperatorLevels{"or", "and", "+ -", "~", "* / // %", "**"};
constexpr size_t kLogicLevels = 2;

template <typename Number>
Value parse_constant(const std::string& digits) {
  Number number{};
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
    fail("the number {} does not fit in 64 bits", quote(digits));
  }
  return number;
}

}  // namespace

Node ExpressionParser::wrap(NodeKind kind, Node first_child, std::string text) const {
  Node node(kind, tokens_.line(), std::move(text));
  node.add(std::move(first_child));
  return node;
}

Node ExpressionParser::expression(bool conditional) {
  const DepthGuard guard(depth_, kMaxSyntaxDepth);
  Node node = binary(0);
  while (conditional && tokens_.accept("if")) {
    node = wrap(NodeKind::kConditional, std::move(node));
    node.add(binary(0));
    if (tokens_.accept("else")) node.add(expression());
  }
  return node;
}

Node ExpressionParser::expressions(bool conditional) {
  Node first = expression(conditional);
  if (!tokens_.at(",")) return first;
  Node tuple = wrap(NodeKind::kTuple, std::move(first));
  while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at(TokenKind::kTagEnd))
    tuple.add(expression(conditional));
  return tuple;
}

Node ExpressionParser::binary(size_t level) {
  const auto operand = [&] {
    if (level + 1 == kLogicLevels) return comparison();
    return level + 1 < kOperatorLevels.size() ? binary(level + 1) : unary();
  };
  Node node = operand();
  while (tokens_.at(kOperatorLevels[level])) {
    node = wrap(level < kLogicLevels ? NodeKind::kLogic : NodeKind::kArithmetic, std::move(node),
                tokens_.next());
    node.add(operand());
  }
  return node;
}

Node ExpressionParser::comparison() {
  const DepthGuard guard(depth_, kMaxSyntaxDepth);
  if (tokens_.accept("not")) return wrap(NodeKind::kNot, comparison());
  const auto at_operator = [&] {
    return tokens_.at("== != < <= > >= in") || (tokens_.at("not") && tokens_.at("in", 1));
  };
  Node left = binary(kLogicLevels);
  if (!at_operator()) return left;
  Node chain = wrap(NodeKind::kComparison, std::move(left));
  while (at_operator()) {
    std::string symbol = tokens_.next();
    if (symbol == "not") symbol += " " + tokens_.next();
    chain.add(wrap(NodeKind::kNamed, binary(kLogicLevels), symbol));
  }
  return chain;
}

// A filter takes the signs with its subject: -x|abs is (-x)|abs.
Node ExpressionParser::unary() {
  std::string signs;
  while (tokens_.at("+ -")) signs += tokens_.next();
  Node node = postfix(primary());
  for (const char sign : signs) node = wrap(NodeKind::kSign, std::move(node), {sign});
  while (tokens_.at("| is")) {
    node = tokens_.next() == "|" ? filter(std::move(node)) : test(std::move(node));
  }
  return node;
}

Node ExpressionParser::primary() {
  const DepthGuard guard(depth_, kMaxSyntaxDepth);
  if (tokens_.at(TokenKind::kInteger) || tokens_.at(TokenKind::kFloat)) return number();
  if (tokens_.accept("[")) return collection(NodeKind::kList, "]");
  if (tokens_.accept("{")) return collection(NodeKind::kDict, "}");
  if (tokens_.accept("(")) {
    Node inner = tokens_.at(")") ? Node(NodeKind::kTuple, tokens_.line()) : expressions();
    tokens_.expect(")");
    return inner;
  }
  Node node(NodeKind::kConstant, tokens_.peek().line);
  if (tokens_.at(TokenKind::kString)) {
    node.kind = NodeKind::kString;
    while (tokens_.at(TokenKind::kString)) node.text += tokens_.next();
  } else if (tokens_.at("true True false False")) {
    node.constant = is_one_of(tokens_.next(), "true True");
  } else if (!tokens_.accept("none None")) {
    if (!tokens_.at(TokenKind::kName)) tokens_.refuse("an expression");
    return {NodeKind::kName, node.line, tokens_.next()};
  }
  return node;
}

Node ExpressionParser::number() {
  Node node(NodeKind::kConstant, tokens_.peek().line);
  const bool whole = tokens_.at(TokenKind::kInteger);
  node.constant = whole ? parse_constant<int64_t>(tokens_.next()) : parse_constant<double>(tokens_.next());
  return node;
}

Node ExpressionParser::collection(NodeKind kind, std::string_view closer) {
  Node node(kind, tokens_.line());
  while (tokens_.another_item(closer, node.children.empty())) {
    node.add(expression());
    if (kind != NodeKind::kDict) continue;
    tokens_.expect(":");
    node.add(expression());
  }
  return node;
}

Node ExpressionParser::postfix(Node object) {
  while (true) {
    if (tokens_.at("(")) {
      object = with_arguments(wrap(NodeKind::kCall, std::move(object)));
    } else if (tokens_.accept("[")) {
      object = subscript(std::move(object));
    } else if (!tokens_.accept(".")) {
      return object;
    } else if (tokens_.at(TokenKind::kInteger)) {
      object = wrap(NodeKind::kItem, std::move(object));
      object.add(number());
    } else {
      object = wrap(NodeKind::kAttribute, std::move(object), tokens_.expect_name());
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  const auto bound = [&] {
    return tokens_.at(": ]") ? Node(NodeKind::kConstant, tokens_.line()) : expression();
  };
  if (tokens_.at("]")) tokens_.refuse("an index");
  Node node = wrap(NodeKind::kItem, std::move(object));
  node.add(bound());
  if (tokens_.accept(":")) {
    node.kind = NodeKind::kSlice;
    node.add(bound());
    tokens_.accept(":");
    node.add(bound());
  }
  tokens_.expect("]");
  return node;
}

Node ExpressionParser::filter(Node subject) {
  return with_arguments(wrap(NodeKind::kFilter, std::move(subject), tokens_.expect_name()));
}

Node ExpressionParser::test(Node subject) {
  const bool negated = tokens_.accept("not");
  Node node = wrap(NodeKind::kTest, std::move(subject), tokens_.expect_name());
  // One argument may go without brackets: `x is divisibleby 3`.
  const bool bare_argument = tokens_.at(TokenKind::kString) || tokens_.at(TokenKind::kInteger) ||
                             tokens_.at(TokenKind::kFloat) || tokens_.at("[ {") ||
                             (tokens_.at(TokenKind::kName) && !tokens_.at("else or and"));
  if (bare_argument) {
    node.add(postfix(primary()));
  } else {
    node = with_arguments(std::move(node));
  }
  return negated ? wrap(NodeKind::kNot, std::move(node)) : std::move(node);
}

Node ExpressionParser::with_arguments(Node call) {
  if (!tokens_.accept("(")) return call;
  for (bool first = true; tokens_.another_item(")", first); first = false) {
    if (tokens_.at("* **")) fail("unpacking arguments with '{}' is not supported", tokens_.next());
    if (tokens_.at("=", 1)) {
      const std::string& name = tokens_.expect_name();
      tokens_.next();
      call.add(wrap(NodeKind::kNamed, expression(), name));
    } else {
      if (call.children.back().kind == NodeKind::kNamed) tokens_.refuse("a named argument");
      call.add(expression());
    }
  }
  return call;
}

}  // namespace zubda::jinja
