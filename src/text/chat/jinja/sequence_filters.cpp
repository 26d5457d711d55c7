#include <algorithm>

#include "base/error.h"
#include "text/chat/jinja/access.h"
#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/operators.h"
#include "text/chat/jinja/printing.h"
#include "text/chat/jinja/strings.h"
#include "text/chat/jinja/unicode.h"

namespace zubda::jinja {
namespace {

thread_local size_t map_depth = 0;  // map('map', 'map', ...) recurses without passing through the evaluator.

// `path` is none, an index, or keys and indices joined by dots: "function.name".
Value follow(Value item, const Value& path, const Value& fallback = {}) {
  if (path.is<None>()) return item;
  for (const Value& part : path.is<Text>() ? split(path.text(), Text("."), -1, Side::kLeft) : Values{path}) {
    const bool index =
        part.is<Text>() && part.truthy() && strip(part.text(), Text("0123456789"), Side::kLeft).empty();
    item = get_item(item, index ? apply_filter(part, {"int", {}, {}}) : part);
    if (item.is<Undefined>() && !fallback.is<None>()) item = fallback;
  }
  return item;
}

Values keys_of(Values items, const Value& path, bool case_sensitive = true) {
  for (Value& item : items) {
    item = follow(item, path);
    if (!case_sensitive && item.is<Text>()) item = change_case(item.text(), Case::kLower);
  }
  return items;
}

Value generator(Values items) { return {std::move(items), SequenceKind::kGenerator}; }

// Jinja's map and select treat any false subject, none included, as empty.
Values items_if_any(const Value& subject) { return subject.truthy() ? subject.items() : Values(); }

Value map_filter(const Value& subject, const Arguments& call) {
  const DepthGuard guard(map_depth, kMaxValueDepth);
  Values items = items_if_any(subject);
  if (call.positional.empty()) {
    const Values given = call.bind({"attribute", {"default", {}}});
    for (Value& item : items) item = follow(item, given[0], given[1]);
  } else {
    std::string name;
    const Arguments filter = call.forwarded(0, name);
    for (Value& item : items) item = apply_filter(item, filter);
  }
  return generator(std::move(items));
}

Value select_filter(const Value& subject, const Arguments& call) {
  const size_t test_position = call.callee.ends_with("attr") ? 1 : 0;
  if (call.positional.size() < test_position) fail("{} needs the name of an attribute", quote(call.callee));
  const bool has_test = call.positional.size() > test_position;
  std::string name;
  const Arguments test = has_test ? call.forwarded(test_position, name) : Arguments();
  Values kept;
  for (const Value& item : items_if_any(subject)) {
    const Value tested = test_position == 1 ? follow(item, call.positional[0]) : item;
    if ((has_test ? apply_test(tested, test) : tested.truthy()) == call.callee.starts_with("select"))
      kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value join_filter(const Value& subject, const Arguments& call) {
  const Values given = call.bind({{"d", Text()}, {"attribute", {}}});
  Values parts = keys_of(subject.items(), given[1]);
  for (Value& part : parts) part = to_text(part);
  return join(parts, to_text(given[0]));
}

Value sort_filter(const Value& subject, const Arguments& call) {
  const Values given = call.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", {}}});
  const Values paths =
      given[2].is<Text>() ? split(given[2].text(), Text(","), -1, Side::kLeft) : Values{given[2]};
  const Values items = subject.items();
  Values keys;
  for (const Value& item : items) {
    Values key;
    for (const Value& path : paths) key.push_back(keys_of(Values{item}, path, given[1].truthy())[0]);
    keys.emplace_back(std::move(key));
  }
  return sorted_by(items, keys, given[0].truthy());
}

Value dictsort_filter(const Value& subject, const Arguments& call) {
  const Values given = call.bind({{"case_sensitive", false}, {"by", Text("key")}, {"reverse", false}});
  const std::string_view by = given[1].text().view();
  if (by != "key" && by != "value") fail("'dictsort' sorts by 'key' or 'value', not {}", quote(by));
  const Values pairs = subject.dict().pairs();
  return sorted_by(pairs, keys_of(pairs, int64_t{by == "value"}, given[0].truthy()), given[2].truthy());
}

// unique, min and max.
Value keyed_filter(const Value& subject, const Arguments& call) {
  const Values given = call.bind({{"case_sensitive", false}, {"attribute", {}}});
  const Values items = subject.items();
  const Values keys = keys_of(items, given[1], given[0].truthy());
  if (call.callee != "unique") {
    if (items.empty()) return Value::undefined(fmt::format("'{}' found no items", call.callee));
    return sorted_by(items, keys, call.callee == "max")[0];
  }
  Dict seen;
  Values kept;
  for (size_t i = 0; i < items.size(); ++i) {
    if (seen.find(keys[i]) == nullptr) kept.push_back(items[i]);
    seen.set(keys[i], {});
  }
  return generator(std::move(kept));
}

Value sum_filter(const Value& subject, const Arguments& call) {
  const Values given = call.bind({{"attribute", {}}, {"start", int64_t{0}}});
  Value total = given[1];
  for (const Value& item : keys_of(subject.items(), given[0])) total = calculate("+", total, item);
  return total;
}

// first and last.
Value end_filter(const Value& subject, const Arguments& call) {
  call.expect_none();
  const bool first = call.callee == "first";
  const Value list = subject.is<Sequence>() ? subject : Value(subject.items());
  const Sequence& sequence = *list.get_if<Sequence>();
  const bool lazy = sequence.kind == SequenceKind::kGenerator;
  if (lazy && !first) fail("'last' cannot read a generator; apply 'list' before it");
  if (sequence.consumed == sequence.items.size())
    return Value::undefined(fmt::format("'{}' found no items", call.callee));
  return first ? sequence.items[lazy ? sequence.consumed++ : 0] : sequence.items.back();
}

Value reverse_filter(const Value& subject, const Arguments& call) {
  call.expect_none();
  Values items = subject.items();
  std::reverse(items.begin(), items.end());
  if (subject.is<Text>()) return join(items, {});
  return subject.is(SequenceKind::kGenerator) ? Value(std::move(items)) : generator(std::move(items));
}

}  // namespace

std::optional<Value> apply_sequence_filter(const Value& subject, const Arguments& call) {
  const std::string_view name = call.callee;
  if (is_one_of(name, "select reject selectattr rejectattr")) return select_filter(subject, call);
  if (is_one_of(name, "unique min max")) return keyed_filter(subject, call);
  if (name == "first" || name == "last") return end_filter(subject, call);
  if (name == "map") return map_filter(subject, call);
  if (name == "join") return join_filter(subject, call);
  if (name == "sort") return sort_filter(subject, call);
  if (name == "dictsort") return dictsort_filter(subject, call);
  if (name == "sum") return sum_filter(subject, call);
  if (name == "reverse") return reverse_filter(subject, call);
  return std::nullopt;
}

}  // namespace zubda::jinja
