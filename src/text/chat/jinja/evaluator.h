#pragma once

#include <list>
#include <memory>

#include "text/chat/jinja/arguments.h"
#include "text/chat/jinja/syntax.h"

namespace zubda::jinja {

/// The variables of the template, a loop's iteration, a macro's call or a captured block.
struct Scope {
  Dict variables;
  const Scope* parent;
};

struct Macro {
  const Node* definition;
  std::weak_ptr<const Scope> scope;  ///< Weak, since that scope holds the macro.
};

/// Walks a syntax tree once. Statements are in statements.cpp, expressions in expressions.cpp.
class Evaluator {
 public:
  /// After an error, `line` is where it happened.
  Evaluator(Dict variables, int& line);

  Text render(const Node& block);

 private:
  enum class Flow { kNext, kBreak, kContinue };
  class EnteredScope;

  Flow execute(const Node& node, Text& out);
  Flow execute_for(const Node& node, Text& out);
  bool passes_loop_filter(const Node& node, const Value& item);
  void assign(const Node& target, const Value& value);
  Text call_macro(const Macro& macro, const Arguments& arguments);

  Value evaluate(const Node& node);
  Values evaluate_children(const Node& node);
  Value evaluate_comparison(const Node& node);
  Value evaluate_strict(const Node& node);
  Value evaluate_call(const Node& node);
  Value look_up(const std::string& name) const;
  Value make_namespace(const Dict& members);
  static void set_member(const Value& object, const Value& name, const Value& value);

  std::shared_ptr<Scope> scope_;
  std::list<Dict> namespaces_;
  int& line_;
  size_t depth_ = 0;
  size_t open_macros_ = 0;
  size_t namespace_reads_ = 0;
};

}  // namespace zubda::jinja
