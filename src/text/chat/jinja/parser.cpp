#include "text/chat/jinja/parser.h"

#include <utility>

#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/expression_parser.h"

namespace zubda::jinja {
namespace {

// Each statement's function starts after its keyword, and stops before the end of its last tag.
class Parser {
 public:
  explicit Parser(TokenStream& tokens) : tokens_(tokens), expressions_(tokens) {}

  // Stops before one of the keywords in `closers`, or at the template's end if there are none.
  Node statements(std::string_view closers) {
    const DepthGuard guard(depth_, kMaxSyntaxDepth);
    Node block = make(NodeKind::kBlock);
    while (!tokens_.at(TokenKind::kEnd)) {
      const TokenKind kind = tokens_.peek().kind;
      const std::string& text = tokens_.next();
      if (kind == TokenKind::kData) {
        block.add(make(NodeKind::kData, text));
        continue;
      }
      if (kind == TokenKind::kStatementBegin && tokens_.at(closers)) return block;
      block.add(kind == TokenKind::kOutputBegin ? output(expressions_.expressions()) : statement());
      tokens_.expect_tag_end();
    }
    if (!closers.empty()) tokens_.refuse(quote(closers.substr(0, closers.find(' '))));
    return block;
  }

 private:
  Node make(NodeKind kind, std::string text = {}) const { return {kind, tokens_.line(), std::move(text)}; }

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
      node.add(expressions_.expressions(false));
      node.add(body("endif elif else"));
    } while (tokens_.accept("elif"));
    if (tokens_.next() == "else") node.add(last_body("endif"));
    return node;
  }

  Node for_statement() {
    Node node = make(NodeKind::kFor);
    node.add(targets());
    tokens_.expect("in");
    node.add(expressions_.expressions(false));
    Node always = make(NodeKind::kConstant);
    always.constant = true;
    node.add(tokens_.accept("if") ? expressions_.expression() : std::move(always));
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
    node.add(tokens_.accept("=") ? expressions_.expressions() : capture("endset", tokens_.accept("|")));
    return node;
  }

  Node macro_statement() {
    Node node = make(NodeKind::kMacro, tokens_.expect_name());
    tokens_.expect("(");
    while (tokens_.another_item(")", node.children.empty())) {
      Node parameter = make(NodeKind::kNamed, tokens_.expect_name());
      if (tokens_.accept("=")) parameter.add(expressions_.expression());
      node.add(std::move(parameter));
    }
    node.add(function_body("endmacro"));
    return node;
  }

  // A body's output as a value. Its filters are written before it, so they first wrap an empty capture.
  Node capture(std::string_view closer, bool filtered) {
    Node node = make(NodeKind::kCapture);
    for (; filtered; filtered = tokens_.accept("|")) node = expressions_.filter(std::move(node));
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
    const DepthGuard guard(depth_, kMaxSyntaxDepth);
    Node first = target();
    if (!tokens_.at(",")) return first;
    Node tuple = make(NodeKind::kTuple);
    tuple.add(std::move(first));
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
    Node member = make(NodeKind::kAttribute, tokens_.expect_name());
    member.add(std::move(name));
    return member;
  }

  TokenStream& tokens_;
  ExpressionParser expressions_;
  size_t depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source, int& line) {
  TokenStream tokens(tokenize(source, line), line);
  return Parser(tokens).statements("");
}

}  // namespace zubda::jinja
