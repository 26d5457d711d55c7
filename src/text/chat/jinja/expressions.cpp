#include "base/error.h"
#include "text/chat/jinja/access.h"
#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/evaluator.h"
#include "text/chat/jinja/operators.h"

namespace zubda::jinja {
namespace {

Value pair_up(const Values& keys_and_values) {
  Dict dict;
  for (size_t i = 0; i < keys_and_values.size(); i += 2) dict.set(keys_and_values[i], keys_and_values[i + 1]);
  return dict;
}

}  // namespace

Value Evaluator::evaluate(const Node& node) {
  line_ = node.line;
  const DepthGuard guard(depth_, kMaxEvaluationDepth);
  spend_steps();
  const std::vector<Node>& parts = node.children;
  switch (node.kind) {
    case NodeKind::kConstant: return node.constant;
    case NodeKind::kString: return Text(node.text);
    case NodeKind::kName: return look_up(node.text);
    case NodeKind::kNamed: return evaluate(parts[0]);
    case NodeKind::kCapture: return render(parts[0]);
    case NodeKind::kComparison: return evaluate_comparison(node);
    case NodeKind::kCall:
    case NodeKind::kFilter:
    case NodeKind::kTest: return evaluate_call(node);
    case NodeKind::kLogic: {
      Value left = evaluate(parts[0]);
      return left.truthy() == (node.text == "or") ? std::move(left) : evaluate(parts[1]);
    }
    case NodeKind::kConditional:
      if (evaluate(parts[1]).truthy()) return evaluate(parts[0]);
      return parts.size() > 2 ? evaluate(parts[2])
                              : Value::undefined("an inline 'if' is false and has no 'else'");
    default: return evaluate_strict(node);
  }
}

Values Evaluator::evaluate_children(const Node& node) {
  Values values;
  values.reserve(node.children.size());
  for (const Node& child : node.children) values.push_back(evaluate(child));
  line_ = node.line;
  return values;
}

// The operations that need all their operands.
Value Evaluator::evaluate_strict(const Node& node) {
  Values parts = evaluate_children(node);
  if (!parts.empty() && parts[0].is<Namespace>()) ++namespace_reads_;
  switch (node.kind) {
    case NodeKind::kList: return parts;
    case NodeKind::kTuple: return {std::move(parts), SequenceKind::kTuple};
    case NodeKind::kDict: return pair_up(parts);
    case NodeKind::kAttribute: return get_attribute(parts[0], node.text);
    case NodeKind::kItem: return get_item(parts[0], parts[1]);
    case NodeKind::kSlice: return get_slice(parts[0], parts[1], parts[2], parts[3]);
    case NodeKind::kNot: return !parts[0].truthy();
    case NodeKind::kSign:
      if (!parts[0].is_number()) parts[0].refuse_as("a number");
      return calculate("*", parts[0], int64_t{node.text == "-" ? -1 : 1});
    default: return calculate(node.text, parts[0], parts[1]);
  }
}

Value Evaluator::evaluate_comparison(const Node& node) {
  Value left = evaluate(node.children[0]);
  for (size_t i = 1; i < node.children.size(); ++i) {
    Value right = evaluate(node.children[i]);
    if (!compare(node.children[i].text, left, right)) return false;
    left = std::move(right);
  }
  return true;
}

Value Evaluator::evaluate_call(const Node& node) {
  const Values parts = evaluate_children(node);
  Arguments call{node.text, {}, {}};
  for (size_t i = 1; i < parts.size(); ++i) {
    if (node.children[i].kind == NodeKind::kNamed) {
      call.named.set(Text(node.children[i].text), parts[i]);
    } else {
      call.positional.push_back(parts[i]);
    }
  }
  const Value& first = parts[0];
  if (node.kind == NodeKind::kFilter) return apply_filter(first, call);
  if (node.kind == NodeKind::kTest) return apply_test(first, call);
  if (const auto* macro = first.get_if<Macro>()) return call_macro(*macro, call);
  const auto* builtin = first.get_if<Builtin>();
  if (builtin == nullptr) first.refuse_as("a function or a macro");
  call.callee = builtin->name;
  if (!builtin->self.is<None>()) return call_method(builtin->self, call);
  Value result = call_global_function(call);
  return builtin->name == "namespace" ? make_namespace(result.dict()) : std::move(result);
}

Value Evaluator::look_up(const std::string& name) const {
  for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->parent) {
    if (const Value* value = scope->variables.find(name)) return *value;
  }
  if (is_global_function(name)) return Builtin{{}, name};
  if (open_macros_ > 0 && (name == "varargs" || name == "kwargs"))
    fail("'{}' is not supported; name the macro's parameters", name);
  return Value::undefined(quote(name) + " is undefined");
}

Value Evaluator::make_namespace(const Dict& members) {
  spend_memory(sizeof(Dict));
  Value object = Namespace{&namespaces_.emplace_back()};
  for (const Dict::Entry& entry : members.entries()) set_member(object, entry.key, entry.value);
  return object;
}

}  // namespace zubda::jinja
