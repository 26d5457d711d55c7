#include "text/chat/jinja/syntax.h"

#include <algorithm>

#include "text/chat/jinja/budget.h"

namespace zubda::jinja {

Node::Node(NodeKind node_kind, int node_line, std::string node_text)
    : kind(node_kind),
      line(node_line),
      text(std::move(node_text)),
      mentions_loop(kind == NodeKind::kName && text == "loop") {}
Node::Node(Node&& other) noexcept = default;
Node& Node::operator=(Node&& other) noexcept = default;
Node::~Node() = default;

void Node::add(Node child) {
  height = std::max(height, child.height + 1);
  check_depth(height, kMaxSyntaxDepth);
  mentions_loop = mentions_loop || child.mentions_loop;
  children.push_back(std::move(child));
}

}  // namespace zubda::jinja
