#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/file.h"
#include "base/function_ref.h"

namespace zubda {

constexpr size_t kMaxJsonDepth = 128;
constexpr size_t kMaxJsonFileBytes = 256 << 20;

/// A JSON value whose objects keep their order and their repeated keys. nlohmann-json parses it and prints
/// its scalars, in one source file, so that no other pays for that header.
class Json {
 public:
  using Array = std::vector<Json>;
  using Member = std::pair<std::string, Json>;
  using Object = std::vector<Member>;

  struct LargeInteger {
    double value;
    std::string digits;
  };

  Json() = default;
  /// Not the variant's own: in GCC 12's library, that crashes if an allocation fails.
  Json(const Json& other);
  Json(Json&& other) noexcept = default;
  Json& operator=(const Json& other) { return *this = Json(other); }
  Json& operator=(Json&& other) noexcept = default;
  ~Json() = default;
  Json(std::nullptr_t) {}
  Json(bool value) : value_(value) {}
  template <std::integral Integer>
  Json(Integer value) : value_(static_cast<int64_t>(value)) {}
  Json(double value) : value_(value) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(std::string_view value) : value_(std::string(value)) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(LargeInteger value) : value_(std::make_shared<const LargeInteger>(std::move(value))) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Object value) : value_(std::move(value)) {}

  /// A list that can only be printed. Its items are made one at a time as it is, so it is never whole in
  /// memory.
  static Json generated(size_t count, std::function<Json(size_t index)> item);

  /// Errors name `source`. Integers beyond int64_t read as doubles, but print with all their digits.
  static Json parse(std::string_view text, std::string_view source);
  /// Accepts a byte-order mark and UTF-16.
  static Json load(const Path& path, size_t limit = kMaxJsonFileBytes);

  /// The value if it is a T (bool, int64_t, double, std::string, Array or Object), else null.
  template <typename T>
  const T* get_if() const {
    if constexpr (std::same_as<T, double>) {
      if (const auto* large = std::get_if<std::shared_ptr<const LargeInteger>>(&value_))
        return &(*large)->value;
    }
    return std::get_if<T>(&value_);
  }
  template <typename T>
  T* get_if() {
    return std::get_if<T>(&value_);
  }
  bool is_null() const { return value_.index() == 0; }

  /// An object's member (the last, if the key repeats), or null. A linear search.
  const Json* find(std::string_view key) const;

  /// One line, or indented by `indent` spaces. NaN and infinities print as null.
  std::string dump(int indent = -1) const;
  /// What dump() gives, in pieces.
  void write(FunctionRef<void(std::string_view)> put, int indent = -1, int depth = 0) const;

 private:
  struct Generator;

  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object,
               std::shared_ptr<const Generator>, std::shared_ptr<const LargeInteger>>
      value_;
};

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace zubda
