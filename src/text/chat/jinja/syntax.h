#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/value.h"

namespace zubda::jinja {

/// Each comment lists a node's children. Brackets mark those that may be missing.
enum class NodeKind {
  // Expressions.
  kConstant,     ///< None: `constant` is none, a boolean or a number.
  kString,       ///< None: `text` holds it, since a Text cannot be shared between threads.
  kName,         ///< None.
  kList,         ///< Items.
  kTuple,        ///< Items.
  kDict,         ///< Key, value, key, value...
  kAttribute,    ///< Object.
  kItem,         ///< Object, key.
  kSlice,        ///< Object, start, stop, step.
  kCall,         ///< Function, arguments...
  kFilter,       ///< Subject, arguments...
  kTest,         ///< Subject, arguments...
  kNamed,        ///< Value: a named argument. Or [default]: a macro's parameter.
  kNot,          ///< Operand.
  kSign,         ///< Operand.
  kLogic,        ///< Left, right.
  kArithmetic,   ///< Left, right.
  kComparison,   ///< Left, then a kNamed for each operator and its right side.
  kConditional,  ///< Value, condition, [other value].
  kCapture,      ///< Block: its output as a string.
  // Statements.
  kBlock,     ///< Statements.
  kData,      ///< None.
  kOutput,    ///< Expression.
  kIf,        ///< Condition, block, condition, block..., [else block].
  kFor,       ///< Target, items, condition, block, else block.
  kSet,       ///< Target, value.
  kMacro,     ///< Parameters..., block.
  kBreak,     ///< None.
  kContinue,  ///< None.
};

struct Node {
  NodeKind kind;
  int line;
  std::string text;  ///< A name, an operator or a string.
  Value constant;
  std::vector<Node> children;
  size_t height = 1;
  bool mentions_loop = false;  ///< Whether the name `loop` occurs here or below.

  Node(NodeKind node_kind, int node_line, std::string node_text = {})
      : kind(node_kind),
        line(node_line),
        text(std::move(node_text)),
        mentions_loop(kind == NodeKind::kName && text == "loop") {}

  /// Fails if the tree grows too high to walk by recursion.
  void add(Node child) {
    height = std::max(height, child.height + 1);
    check_depth(height, kMaxSyntaxDepth);
    mentions_loop = mentions_loop || child.mentions_loop;
    children.push_back(std::move(child));
  }
};

/// A whole template as a block. After an error, `line` is where it was found.
Node parse(std::string_view source, int& line);

}  // namespace zubda::jinja
