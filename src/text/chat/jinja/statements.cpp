#include <utility>

#include "base/error.h"
#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/evaluator.h"
#include "text/chat/jinja/printing.h"

namespace zubda::jinja {

class Evaluator::EnteredScope {
 public:
  EnteredScope(Evaluator& evaluator, const Scope* parent)
      : current_(evaluator.scope_),
        outer_(std::exchange(current_, std::make_shared<Scope>(Scope{{}, parent}))) {}
  explicit EnteredScope(Evaluator& evaluator) : EnteredScope(evaluator, evaluator.scope_.get()) {}
  EnteredScope(const EnteredScope&) = delete;
  EnteredScope& operator=(const EnteredScope&) = delete;
  ~EnteredScope() { current_ = std::move(outer_); }

 private:
  std::shared_ptr<Scope>& current_;
  std::shared_ptr<Scope> outer_;
};

Evaluator::Evaluator(Dict variables, int& line)
    : scope_(std::make_shared<Scope>(Scope{std::move(variables), nullptr})), line_(line) {}

Text Evaluator::render(const Node& block) {
  const EnteredScope scope(*this);
  Text out;
  execute(block, out);
  return out;
}

Evaluator::Flow Evaluator::execute(const Node& node, Text& out) {
  line_ = node.line;
  const DepthGuard guard(depth_, kMaxEvaluationDepth);
  spend_steps();
  const std::vector<Node>& parts = node.children;
  switch (node.kind) {
    case NodeKind::kData: out.append(node.text); break;
    case NodeKind::kOutput: out.append(to_text(evaluate(parts[0]))); break;
    case NodeKind::kSet: assign(parts[0], evaluate(parts[1])); break;
    case NodeKind::kMacro:
      scope_->variables.set(Text(node.text), std::make_shared<const Macro>(Macro{&node, scope_}));
      break;
    case NodeKind::kFor: return execute_for(node, out);
    case NodeKind::kBreak: return Flow::kBreak;
    case NodeKind::kContinue: return Flow::kContinue;
    case NodeKind::kIf:
      for (size_t i = 0; i < parts.size(); i += 2) {
        if (i + 1 == parts.size()) return execute(parts[i], out);
        if (evaluate(parts[i]).truthy()) return execute(parts[i + 1], out);
      }
      break;
    default:
      for (const Node& statement : parts) {
        if (const Flow flow = execute(statement, out); flow != Flow::kNext) return flow;
      }
  }
  return Flow::kNext;
}

// Jinja tests each item just before its turn, but `loop` must know the items ahead. Testing them all first
// gives the same answers, unless the test reads a namespace that the body could change.
Evaluator::Flow Evaluator::execute_for(const Node& node, Text& out) {
  const Node& body = node.children[3];
  Value list = evaluate(node.children[1]);
  if (!list.is_list_or_tuple()) list = list.items();
  if (body.mentions_loop && !node.children[2].constant.truthy()) {
    const size_t reads_before = namespace_reads_;
    Values kept;
    for (const Value& item : list.items()) {
      if (passes_loop_filter(node, item)) kept.push_back(item);
    }
    if (namespace_reads_ != reads_before)
      fail("using 'loop' in a loop whose 'if' reads a namespace is not supported");
    list = std::move(kept);
  }
  const Values& items = list.get_if<Sequence>()->items;
  bool completed_once = false;  // As in Jinja, `else` runs unless some iteration reaches its end.
  for (size_t index = 0; index < items.size(); ++index) {
    if (!body.mentions_loop && !passes_loop_filter(node, items[index])) continue;
    const EnteredScope scope(*this);
    assign(node.children[0], items[index]);
    if (body.mentions_loop) scope_->variables.set(Text("loop"), Loop{list, index});
    const Flow flow = execute(body, out);
    if (flow == Flow::kBreak) break;
    completed_once = completed_once || flow == Flow::kNext;
  }
  if (completed_once) return Flow::kNext;
  const EnteredScope scope(*this);
  return execute(node.children[4], out);
}

bool Evaluator::passes_loop_filter(const Node& node, const Value& item) {
  if (node.children[2].constant.truthy()) return true;
  const EnteredScope scope(*this);
  assign(node.children[0], item);
  return evaluate(node.children[2]).truthy();
}

void Evaluator::assign(const Node& target, const Value& value) {
  if (target.kind == NodeKind::kName) return scope_->variables.set(Text(target.text), value);
  if (target.kind == NodeKind::kAttribute)
    return set_member(evaluate(target.children[0]), Text(target.text), value);
  const Values items = value.items();
  if (items.size() != target.children.size()) {
    fail("cannot unpack {} values into {} names", items.size(), target.children.size());
  }
  for (size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i]);
}

void Evaluator::set_member(const Value& object, const Value& name, const Value& value) {
  if (!object.is<Namespace>()) object.refuse_as("a namespace to assign to");
  if (name.text().view().starts_with('_')) {
    fail("the namespace attribute {} starts with '_'; rename it", quote(name.text().view()));
  }
  object.get_if<Namespace>()->members->set(name, value);
}

Text Evaluator::call_macro(const Macro& macro, const Arguments& arguments) {
  const Node& definition = *macro.definition;
  const std::shared_ptr<const Scope> home = macro.scope.lock();
  if (!home) fail("the macro {} is called after the block that defines it has ended", quote(definition.text));
  const DepthGuard guard(open_macros_, kMaxEvaluationDepth);
  const EnteredScope scope(*this, home.get());
  const size_t parameters = definition.children.size() - 1;
  spend_steps(parameters);
  size_t used = 0;
  for (size_t i = 0; i < parameters; ++i) {
    const Node& parameter = definition.children[i];
    const Value* given =
        i < arguments.positional.size() ? &arguments.positional[i] : arguments.named.find(parameter.text);
    used += given != nullptr ? 1 : 0;
    Value value = given != nullptr ? *given
                  : !parameter.children.empty()
                      ? evaluate(parameter.children[0])
                      : Value::undefined("the argument " + quote(parameter.text) + " is missing");
    scope_->variables.set(Text(parameter.text), std::move(value));
  }
  if (used != arguments.positional.size() + arguments.named.entries().size()) {
    fail("the macro {} got an extra, unknown or repeated argument", quote(definition.text));
  }
  Text out;
  execute(definition.children.back(), out);
  return out;
}

}  // namespace zubda::jinja
