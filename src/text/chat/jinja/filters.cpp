#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/formatting.h"
#include "text/chat/jinja/operators.h"
#include "text/chat/jinja/printing.h"
#include "text/chat/jinja/strings.h"
#include "text/chat/jinja/unicode.h"

namespace zubda::jinja {
namespace {

Value json_filter(const Value& subject, const Arguments& call) {
  const Values given =
      call.bind({{"ensure_ascii", false}, {"indent", {}}, {"separators", {}}, {"sort_keys", false}});
  JsonStyle style{given[0].truthy(), given[3].truthy(), std::nullopt, Text(", "), Text(": ")};
  if (!given[1].is<None>()) {
    style.indent = indentation(given[1]);
    style.item_separator = Text(",");
  }
  if (!given[2].is<None>()) {
    const Values separators = given[2].items();
    if (separators.size() != 2) fail("'tojson' needs two separators, not {}", separators.size());
    style.item_separator = separators[0].text();
    style.key_separator = separators[1].text();
  }
  return to_json(subject, style);
}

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

}  // namespace

Value apply_filter(const Value& subject, const Arguments& call) {
  spend_steps(1 + call.positional.size() + call.named.entries().size());
  const std::string_view name = call.callee;
  if (subject.is_markup() && !is_one_of(name, "string safe escape e length count default d tojson"))
    subject.refuse_markup(name);
  if (name == "trim") return strip(to_text(subject), call.only({"chars", {}}), Side::kBoth);
  if (name == "tojson") return json_filter(subject, call);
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
  if (std::optional<Value> result = apply_sequence_filter(subject, call)) return *result;
  fail("the filter {} is not supported", quote(name));
}

}  // namespace zubda::jinja
