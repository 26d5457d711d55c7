#include "base/json_field.h"

#include <cmath>

#include "base/error.h"

namespace zubda {

struct JsonField::Step {
  std::shared_ptr<const Step> parent;  ///< Null at the top level.
  std::string text;                    ///< ".key" or "[index]"; at the top level, the file's name.
};

JsonField::JsonField(const Json& root, std::string file)
    : JsonField(&root, std::make_shared<Step>(Step{nullptr, std::move(file)})) {}

JsonField JsonField::owning(Json root, std::string file) {
  const auto kept = std::make_shared<std::pair<Step, Json>>(Step{nullptr, std::move(file)}, std::move(root));
  return {&kept->second, std::shared_ptr<const Step>(kept, &kept->first)};
}

template <typename T>
const T& JsonField::expect(std::string_view kind) const {
  const T* value = json().get_if<T>();
  if (value == nullptr) refuse(fmt::format("must be {}, not {}", kind, quote(value_->dump())));
  return *value;
}

JsonField JsonField::operator[](std::string_view key) const {
  if (present()) object();
  constexpr size_t kLongestKey = 160;
  std::string text = '.' + printable(key.substr(0, kLongestKey)) + (key.size() > kLongestKey ? "..." : "");
  return {present() ? value_->find(key) : nullptr, std::make_shared<Step>(Step{step_, std::move(text)})};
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
  fields.reserve(array().size());
  for (const Json& item : array())
    fields.push_back({&item, std::make_shared<Step>(Step{step_, fmt::format("[{}]", fields.size())})});
  return fields;
}

std::vector<JsonField> JsonField::one_or_many() const {
  if (is<Json::Array>()) return items();
  return present() ? std::vector{*this} : std::vector<JsonField>();
}

bool JsonField::is_unset() const {
  return !present() || (is<bool>() && !boolean()) || (is<std::string>() && string().empty()) ||
         (is<Json::Array>() && array().empty()) || (is<Json::Object>() && object().empty());
}

void JsonField::refuse(std::string_view problem) const {
  std::string path;
  const Step* step = step_.get();
  for (; step->parent != nullptr; step = step->parent.get()) path.insert(0, step->text);
  fail("{}: {} {}", step->text, path.empty() ? "the top level" : path.substr(path[0] == '.' ? 1 : 0),
       problem);
}

}  // namespace zubda
