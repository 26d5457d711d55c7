#include <array>
#include <optional>

#include "base/error.h"
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/operators.h"
#include "text/chat/jinja/strings.h"

namespace zubda::jinja {
namespace {

struct Comparison {
  std::string_view symbol;
  std::string_view names;
};
constexpr std::array<Comparison, 7> kComparisons{{{"==", "== eq equalto"},
                                                  {"!=", "!= ne"},
                                                  {"<", "< lt lessthan"},
                                                  {"<=", "<= le"},
                                                  {">", "> gt greaterthan"},
                                                  {">=", ">= ge"},
                                                  {"in", "in"}}};

bool leaves_remainder(const Value& value, const Value& divisor, int64_t remainder) {
  return equal(calculate("%", value, divisor), remainder);
}

std::optional<bool> test_without_arguments(const Value& value, std::string_view name) {
  if (name == "defined") return !value.is<Undefined>();
  if (name == "undefined") return value.is<Undefined>();
  if (name == "none") return value.is<None>();
  if (name == "string") return value.is<Text>();
  if (name == "mapping") return value.is<Dict>();
  if (name == "boolean") return value.is<bool>();
  if (name == "true" || name == "false") return value.is<bool>() && value.truthy() == (name == "true");
  if (name == "integer") return value.is<int64_t>();
  if (name == "float") return value.is<double>();
  if (name == "number") return value.is_number();
  if (name == "odd" || name == "even") return leaves_remainder(value, int64_t{2}, name == "odd");
  // Jinja asks only which Python methods a value has, and an undefined value has them all.
  if (name == "callable")
    return value.is<Builtin>() || value.is<Macro>() || value.is<Loop>() || value.is<Undefined>();
  const bool container = value.is<Text>() || value.is<Dict>() || value.is<Undefined>();
  if (name == "iterable") return container || value.is<Sequence>() || value.is<Loop>();
  if (name == "sequence") return container || value.is_list_or_tuple() || value.is(SequenceKind::kRange);
  return std::nullopt;
}

}  // namespace

bool apply_test(const Value& subject, const Arguments& call) {
  if (const std::optional<bool> result = test_without_arguments(subject, call.callee)) {
    call.expect_none();
    return *result;
  }
  for (const Comparison& comparison : kComparisons) {
    if (is_one_of(call.callee, comparison.names))
      return compare(comparison.symbol, subject, call.only("other"));
  }
  if (call.callee == "divisibleby") return leaves_remainder(subject, call.only("num"), 0);
  if (call.callee != "sameas") fail("the test {} is not supported", quote(call.callee));
  const Value other = call.only("other");
  if (!other.is<None>() && !other.is<bool>()) other.refuse_as("none, true or false after 'sameas'");
  return subject.type_name() == other.type_name() && equal(subject, other);
}

}  // namespace zubda::jinja
