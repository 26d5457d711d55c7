#include <algorithm>
#include <charconv>
#include <cmath>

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

Value indent_filter(const Value& subject, const Arguments& call) {
  const Values given = call.bind({{"width", int64_t{4}}, {"first", false}, {"blank", false}});
  const Text margin = indentation(given[0]);
  Text text = subject.text();
  text.append("\n");
  Text out;
  const Values lines = split_lines(text, true);
  for (const Value& ended : lines) {
    const Text line = split_lines(ended.text(), false)[0].text();
    if (&ended == lines.data() ? given[1].truthy() : given[2].truthy() || !line.empty()) out.append(margin);
    out.append(line);
    if (&ended != &lines.back()) out.append("\n", ended.text().is_literal(line.size()));
  }
  return out;
}

template <typename Number>
std::optional<Number> parse_number(const Text& text) {
  const Text digits = replace(strip(text, {}, Side::kBoth), Text("_"), {}, -1);
  const std::string_view view = digits.view().substr(digits.view().starts_with('+') ? 1 : 0);
  Number number{};
  const auto [end, error] = std::from_chars(view.data(), view.data() + view.size(), number);
  if (error != std::errc() || end != view.data() + view.size()) return std::nullopt;
  return number;
}

Value number_filter(const Value& subject, const Arguments& call) {
  subject.require_defined();
  const bool whole = call.callee == "int";
  Value fallback = call.only({"default", whole ? Value(int64_t{0}) : Value(0.0)});
  if (whole && subject.is_integer()) return subject.integer();
  std::optional<double> real;
  if (subject.is_number()) real = subject.number();
  if (subject.is<Text>()) {
    if (const auto exact = parse_number<int64_t>(subject.text()); exact && whole) return *exact;
    real = parse_number<double>(subject.text());
  }
  if (!real || (whole && std::isnan(*real))) return fallback;
  if (!whole) return *real;
  if (std::abs(*real) >= 0x1p63) fail("integers beyond 64 bits are not supported");
  return static_cast<int64_t>(*real);
}

Value format_filter(const Value& subject, const Arguments& call) {
  if (call.named.entries().empty())
    return format_percent(to_text(subject), {call.positional, SequenceKind::kTuple});
  if (!call.positional.empty()) fail("'format' takes positional or named arguments, not both");
  return format_percent(to_text(subject), call.named);
}

std::optional<Value> filter_without_arguments(const Value& subject, std::string_view name) {
  if (name == "length" || name == "count") return subject.length();
  if (name == "string") return subject.is<Text>() ? subject : to_text(subject);
  if (name == "safe") return Value::markup(to_text(subject));
  if (name == "escape" || name == "e")
    return subject.is_markup() ? subject : Value::markup(escape_html(to_text(subject)));
  if (name == "lower") return change_case(to_text(subject), Case::kLower);
  if (name == "upper") return change_case(to_text(subject), Case::kUpper);
  if (name == "capitalize") return change_case(to_text(subject), Case::kCapitalize);
  if (name == "title") return change_case(to_text(subject), Case::kTitleWords);
  if (name == "abs") return calculate("*", subject, int64_t{std::signbit(subject.number()) ? -1 : 1});
  if (name == "list") return subject.items();
  if (name == "items")
    return Value(subject.is<Undefined>() ? Values() : subject.dict().pairs(), SequenceKind::kGenerator);
  return std::nullopt;
}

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

Value apply_filter(const Value& subject, const Arguments& call) {
  spend_steps(1 + call.positional.size() + call.named.entries().size());
  const std::string_view name = call.callee;
  if (subject.is_markup() && !is_one_of(name, "string safe escape e length count default d tojson"))
    subject.refuse_markup(name);
  if (name == "trim") return strip(to_text(subject), call.only({"chars", {}}), Side::kBoth);
  if (name == "tojson") return to_json(subject, call);
  if (name == "indent") return indent_filter(subject, call);
  if (name == "format") return format_filter(subject, call);
  if (name == "int" || name == "float") return number_filter(subject, call);
  if (name == "default" || name == "d") {
    const Values given = call.bind({{"default_value", Text()}, {"boolean", false}});
    return subject.is<Undefined>() || (given[1].truthy() && !subject.truthy()) ? given[0] : subject;
  }
  if (name == "replace") {
    const Values given = call.bind({"old", "new", {"count", {}}});
    return replace(to_text(subject), to_text(given[0]), to_text(given[1]),
                   given[2].is<None>() ? -1 : given[2].integer());
  }
  if (std::optional<Value> result = filter_without_arguments(subject, name)) {
    call.expect_none();
    return *result;
  }
  if (is_one_of(name, "select reject selectattr rejectattr")) return select_filter(subject, call);
  if (is_one_of(name, "unique min max")) return keyed_filter(subject, call);
  if (name == "first" || name == "last") return end_filter(subject, call);
  if (name == "map") return map_filter(subject, call);
  if (name == "join") return join_filter(subject, call);
  if (name == "sort") return sort_filter(subject, call);
  if (name == "dictsort") return dictsort_filter(subject, call);
  if (name == "sum") return sum_filter(subject, call);
  if (name == "reverse") return reverse_filter(subject, call);
  fail("the filter {} is not supported", quote(name));
}

}  // namespace zubda::jinja
