#include <array>
#include <charconv>
#include <utility>

#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/lexer.h"
#include "text/chat/jinja/syntax.h"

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

// By recursive descent. Each statement's function starts after its keyword, and stops before the end of its
// last tag.
class Parser {
 public:
  Parser(std::string_view source, int& line) : tokens_(tokenize(source, line), line) {}

  // Stops before one of the keywords in `closers`, or at the template's end if there are none.
  Node statements(std::string_view closers) {
    const DepthGuard guard(statement_depth_, kMaxSyntaxDepth);
    Node block = make(NodeKind::kBlock);
    while (!tokens_.at(TokenKind::kEnd)) {
      const TokenKind kind = tokens_.peek().kind;
      const std::string& text = tokens_.next();
      if (kind == TokenKind::kData) {
        block.add(make(NodeKind::kData, text));
        continue;
      }
      if (kind == TokenKind::kStatementBegin && tokens_.at(closers)) return block;
      block.add(kind == TokenKind::kOutputBegin ? output(expressions()) : statement());
      tokens_.expect_tag_end();
    }
    if (!closers.empty()) tokens_.refuse(quote(closers.substr(0, closers.find(' '))));
    return block;
  }

 private:
  Node make(NodeKind kind, std::string text = {}) const { return {kind, tokens_.line(), std::move(text)}; }

  Node wrap(NodeKind kind, Node first_child, std::string text = {}) const {
    Node node = make(kind, std::move(text));
    node.add(std::move(first_child));
    return node;
  }

  static Node output(Node value) {
    Node node(NodeKind::kOutput, value.line);
    node.add(std::move(value));
    return node;
  }

  Node body(std::string_view closers) {
    tokens_.expect_tag_end();
    return statements(closers);
  }

  Node last_body(std::string_view closer) {
    Node block = body(closer);
    tokens_.next();
    return block;
  }

  // Jinja compiles these bodies to functions, which a `break` cannot leave.
  Node function_body(std::string_view closer) {
    const bool outer = std::exchange(in_loop_, false);
    Node block = last_body(closer);
    in_loop_ = outer;
    return block;
  }

  Node statement() {
    const std::string& keyword = tokens_.expect_name();
    if (keyword == "if") return if_statement();
    if (keyword == "for") return for_statement();
    if (keyword == "set") return set_statement();
    if (keyword == "macro") return macro_statement();
    if (keyword == "filter") return output(capture("endfilter", true));
    if (keyword == "generation") return output(capture("endgeneration", false));
    if (keyword == "break" || keyword == "continue") {
      if (!in_loop_) fail("'{}' is outside a loop, or inside a captured block", keyword);
      return make(keyword == "break" ? NodeKind::kBreak : NodeKind::kContinue);
    }
    if (keyword.starts_with("end") || is_one_of(keyword, "else elif")) fail("unexpected {}", quote(keyword));
    fail("the tag {} is not supported", quote(keyword));
  }

  Node if_statement() {
    Node node = make(NodeKind::kIf);
    do {
      node.add(expressions(false));
      node.add(body("endif elif else"));
    } while (tokens_.accept("elif"));
    if (tokens_.next() == "else") node.add(last_body("endif"));
    return node;
  }

  Node for_statement() {
    Node node = make(NodeKind::kFor);
    node.add(targets());
    tokens_.expect("in");
    node.add(expressions(false));
    Node always = make(NodeKind::kConstant);
    always.constant = true;
    node.add(tokens_.accept("if") ? expression() : std::move(always));
    if (tokens_.accept("recursive")) fail("'recursive' loops are not supported; use a macro");
    const bool outer = std::exchange(in_loop_, true);
    node.add(body("endfor else"));
    in_loop_ = outer;
    node.add(tokens_.next() == "else" ? last_body("endfor") : make(NodeKind::kBlock));
    return node;
  }

  Node set_statement() {
    Node node = make(NodeKind::kSet);
    node.add(targets());
    node.add(tokens_.accept("=") ? expressions() : capture("endset", tokens_.accept("|")));
    return node;
  }

  Node macro_statement() {
    Node node = make(NodeKind::kMacro, tokens_.expect_name());
    tokens_.expect("(");
    while (tokens_.another_item(")", node.children.empty())) {
      Node parameter = make(NodeKind::kNamed, tokens_.expect_name());
      if (tokens_.accept("=")) parameter.add(expression());
      node.add(std::move(parameter));
    }
    node.add(function_body("endmacro"));
    return node;
  }

  // A body's output as a value. Its filters are written before it, so they first wrap an empty capture.
  Node capture(std::string_view closer, bool filtered) {
    Node node = make(NodeKind::kCapture);
    for (; filtered; filtered = tokens_.accept("|")) node = filter(std::move(node));
    fill_capture(node, function_body(closer));
    return node;
  }

  static void fill_capture(Node& node, Node block) {
    if (node.kind == NodeKind::kCapture) return node.add(std::move(block));
    std::vector<Node> children = std::exchange(node.children, std::vector<Node>());
    fill_capture(children[0], std::move(block));
    for (Node& child : children) node.add(std::move(child));
  }

  Node targets() {
    const DepthGuard guard(statement_depth_, kMaxSyntaxDepth);
    Node first = target();
    if (!tokens_.at(",")) return first;
    Node tuple = wrap(NodeKind::kTuple, std::move(first));
    while (tokens_.accept(",") && !tokens_.at("in = )")) tuple.add(target());
    return tuple;
  }

  Node target() {
    if (tokens_.accept("(")) {
      Node inner = targets();
      tokens_.expect(")");
      return inner;
    }
    Node name = make(NodeKind::kName, tokens_.expect_name());
    if (!tokens_.accept(".")) return name;
    return wrap(NodeKind::kAttribute, std::move(name), tokens_.expect_name());
  }

  // Where a statement has an `if` of its own, `conditional` is false and `a if b` is left unread.
  Node expression(bool conditional = true) {
    const DepthGuard guard(expression_depth_, kMaxSyntaxDepth);
    Node node = binary(0);
    while (conditional && tokens_.accept("if")) {
      node = wrap(NodeKind::kConditional, std::move(node));
      node.add(binary(0));
      if (tokens_.accept("else")) node.add(expression());
    }
    return node;
  }

  // An expression, or a tuple of them without brackets.
  Node expressions(bool conditional = true) {
    Node first = expression(conditional);
    if (!tokens_.at(",")) return first;
    Node tuple = wrap(NodeKind::kTuple, std::move(first));
    while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at(TokenKind::kTagEnd))
      tuple.add(expression(conditional));
    return tuple;
  }

  Node binary(size_t level) {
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

  Node comparison() {
    const DepthGuard guard(expression_depth_, kMaxSyntaxDepth);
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
  Node unary() {
    std::string signs;
    while (tokens_.at("+ -")) signs += tokens_.next();
    Node node = postfix(primary());
    for (const char sign : signs) node = wrap(NodeKind::kSign, std::move(node), {sign});
    while (tokens_.at("| is")) {
      node = tokens_.next() == "|" ? filter(std::move(node)) : test(std::move(node));
    }
    return node;
  }

  Node primary() {
    const DepthGuard guard(expression_depth_, kMaxSyntaxDepth);
    if (tokens_.at(TokenKind::kInteger) || tokens_.at(TokenKind::kFloat)) return number();
    if (tokens_.accept("[")) return collection(NodeKind::kList, "]");
    if (tokens_.accept("{")) return collection(NodeKind::kDict, "}");
    if (tokens_.accept("(")) {
      Node inner = tokens_.at(")") ? make(NodeKind::kTuple) : expressions();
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

  Node number() {
    Node node(NodeKind::kConstant, tokens_.peek().line);
    const bool whole = tokens_.at(TokenKind::kInteger);
    node.constant = whole ? parse_constant<int64_t>(tokens_.next()) : parse_constant<double>(tokens_.next());
    return node;
  }

  Node collection(NodeKind kind, std::string_view closer) {
    Node node = make(kind);
    while (tokens_.another_item(closer, node.children.empty())) {
      node.add(expression());
      if (kind != NodeKind::kDict) continue;
      tokens_.expect(":");
      node.add(expression());
    }
    return node;
  }

  Node postfix(Node object) {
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

  Node subscript(Node object) {
    const auto bound = [&] { return tokens_.at(": ]") ? make(NodeKind::kConstant) : expression(); };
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

  // `name` or `name(arguments)`, applied to `subject`.
  Node filter(Node subject) {
    return with_arguments(wrap(NodeKind::kFilter, std::move(subject), tokens_.expect_name()));
  }

  Node test(Node subject) {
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

  Node with_arguments(Node call) {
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

  TokenStream tokens_;
  size_t statement_depth_ = 0;
  size_t expression_depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source, int& line) { return Parser(source, line).statements(""); }

}  // namespace zubda::jinja
