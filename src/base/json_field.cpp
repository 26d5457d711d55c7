#include "base/json_field.h"

#include <cmath>

#include "base/error.h"

namespace zubda {

template <typename T>
const T& JsonField::expect(std::string_view kind) const {
  const T* value = json().get_if<T>();
  if (value == nullptr) refuse(fmt::format("must be {}, not {}", kind, quote(value_->dump())));
  return *value;
}

JsonField JsonField::operator[](std::string_view key) const {
  if (present()) object();
  return {present() ? value_->find(key) : nullptr, file_,
          (path_.empty() ? "" : path_ + ".") + printable(key)};
}

const Json& JsonField::json() const {
  if (!present()) refuse("is missing");
  return *value_;
}

bool JsonField::boolean() const { return expect<bool>("true or false"); }

int64_t JsonField::integer(int64_t lowest, int64_t highest) const {
  // Some writers print every number with a decimal point.
  const auto* real = json().get_if<double>();
  const bool whole_real = real != nullptr && std::abs(*real) < 0x1p53 && std::trunc(*real) == *real;
  const int64_t value = whole_real ? static_cast<int64_t>(*real) : expect<int64_t>("a whole number");
  if (value < lowest || value > highest) {
    refuse(fmt::format("is {}, but must be from {} to {}", value, lowest, highest));
  }
  return value;
}

double JsonField::number() const {
  if (const auto* whole = json().get_if<int64_t>()) return static_cast<double>(*whole);
  return expect<double>("a number");
}

double JsonField::number_or(double fallback, double lowest, double highest) const {
  const double value = number_or(fallback);
  if (value < lowest || value > highest) refuse(fmt::format("must be from {} to {}", lowest, highest));
  return value;
}

const std::string& JsonField::string() const { return expect<std::string>("a string"); }
const Json::Array& JsonField::array() const { return expect<Json::Array>("a list"); }
const Json::Object& JsonField::object() const { return expect<Json::Object>("an object"); }

std::vector<JsonField> JsonField::items() const {
  std::vector<JsonField> fields;
  for (const Json& item : array())
    fields.push_back({&item, file_, fmt::format("{}[{}]", path_, fields.size())});
  return fields;
}

void JsonField::refuse(std::string_view problem) const {
  fail("{}: {} {}", file_, path_.empty() ? "the top level" : path_, problem);
}

}  // namespace zubda
