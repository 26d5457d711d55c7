#include "store/gguf/settings.h"

#include <algorithm>
#include <cmath>

#include "base/words.h"

namespace zubda::gguf {

void refuse_setting(const Field& field, std::string_view value) {
  field.refuse(fmt::format("is {}, which is not implemented and would change the result; use another file",
                           value.empty() ? "set" : value));
}

double shortest_decimal(double value) {
  return to_number(fmt::format("{}", static_cast<float>(value))).value_or(value);
}

Field Settings::operator[](std::string_view key) { return header_[prefix_ + *read_.emplace(key).first]; }

double Settings::number(std::string_view key) {
  const Field field = (*this)[key];
  const std::vector<double> values = field.is_array()                   ? field.numbers()
                                     : field.type() == ValueType::kBool ? std::vector{1.0 * field.boolean()}
                                                                        : std::vector{field.number()};
  if (values.empty() || !std::isfinite(values[0])) field.refuse("must be a finite number");
  if (std::ranges::any_of(values, [&](double value) { return value != values[0]; }))
    refuse_setting(field, "not the same for all layers");
  return field.type() == ValueType::kF32 ? shortest_decimal(values[0]) : values[0];
}

double Settings::number_or(std::string_view key, double fallback) {
  return (*this)[key].present() ? number(key) : fallback;
}

int64_t Settings::size(std::string_view key, int64_t lowest) {
  const double value = number(key);
  if (value < static_cast<double>(lowest) || value > UINT32_MAX || std::trunc(value) != value)
    (*this)[key].refuse(
        fmt::format("is {}, but must be a whole number from {} to {}", value, lowest, UINT32_MAX));
  return static_cast<int64_t>(value);
}

int64_t Settings::size_or(std::string_view key, int64_t fallback, int64_t lowest) {
  return (*this)[key].present() ? size(key, lowest) : fallback;
}

void Settings::require(std::string_view key, std::initializer_list<double> values) {
  if (const double value = number_or(key, *values.begin()); std::ranges::count(values, value) == 0)
    refuse_setting((*this)[key], fmt::format("{}", value));
}

void Settings::refuse_unread(std::initializer_list<std::string_view> harmless) const {
  for (const std::string& whole : header_.keys()) {
    if (!whole.starts_with(prefix_)) continue;
    const std::string_view key = std::string_view(whole).substr(prefix_.size());
    if (!read_.contains(key) &&
        std::ranges::none_of(harmless, [&](std::string_view start) { return key.starts_with(start); }))
      refuse_setting(header_[whole], "");
  }
}

}  // namespace zubda::gguf
