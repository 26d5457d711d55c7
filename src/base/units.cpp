#include "base/units.h"

#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/words.h"

namespace zubda {

std::string format_bytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 999.5; ++unit) value /= 1000;
  const int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f} {}", value, decimals, kUnits[unit]);
}

uint64_t parse_bytes(std::string_view flag, std::string_view text) {
  double value = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed);
  std::string unit = lower_case(text.substr(end - text.data()));
  std::erase(unit, ' ');
  if (unit.ends_with('b')) unit.pop_back();
  const bool binary = unit.size() == 2 && unit[1] == 'i';
  const size_t power = unit.empty() ? 0 : std::string_view(" kmgtp").find(unit[0]);
  const bool known = power != std::string_view::npos && (unit.size() < 2 || binary);
  for (size_t i = 0; known && i < power; ++i) value *= binary ? 1024 : 1000;
  if (error != std::errc() || !known || !(value >= 1 && value < 0x1p62)) {
    fail_usage("{} must be a size such as 80G, 1.5GiB or 800m, not {}", flag, quote(text));
  }
  return std::llround(value);
}

double parse_percent(std::string_view flag, std::string_view text) {
  const double value = text.ends_with('%') ? to_number(trim(text.substr(0, text.size() - 1))).value_or(0) : 0;
  if (value <= 0 || value > 1e4)
    fail_usage("{} must be a percentage above zero, such as 2% or 0.5%, not {}", flag, quote(text));
  return value / 100;
}

std::string with_commas(uint64_t number) {
  return number < 1000 ? std::to_string(number)
                       : fmt::format("{},{:03}", with_commas(number / 1000), number % 1000);
}

std::string counted(uint64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(number), noun, number == 1 ? "" : "s");
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole % 3600 / 60);
}

}  // namespace zubda
