#pragma once

#include <set>

#include "base/error.h"
#include "store/gguf/header.h"

namespace zubda::gguf {

/// The metadata below one prefix, such as the architecture's name. It remembers which keys were asked for, so
/// that the others can be refused. A list with one value for each layer reads as that value, if all agree.
class Settings {
 public:
  Settings(const Header& header, std::string_view prefix)
      : header_(header), prefix_(std::string(prefix) + '.') {}

  Field operator[](std::string_view key);
  /// Finite. An F32 gives the decimal number that it was rounded from.
  double number(std::string_view key);
  double number_or(std::string_view key, double fallback);
  int64_t size(std::string_view key, int64_t lowest = 1);
  int64_t size_or(std::string_view key, int64_t fallback, int64_t lowest = 1);
  /// For a setting that is implemented only at these values, or when it is absent. True is 1.
  void require(std::string_view key, std::initializer_list<double> values);
  bool was_read(std::string_view key) const { return read_.contains(key); }
  /// All keys that nobody has asked for, but for those that begin with one of `harmless`.
  void refuse_unread(std::initializer_list<std::string_view> harmless) const;

 private:
  const Header& header_;
  std::string prefix_;
  std::set<std::string, std::less<>> read_;
};

/// The error for a setting that Zubda lacks. `value` may be empty.
[[noreturn]] void refuse_setting(const Field& field, std::string_view value);

/// An F32 as the shortest decimal number that rounds to it.
double shortest_decimal(double value);

}  // namespace zubda::gguf
