#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace zubda {

/// A place in a JSON document, for reading it with errors that name the file and the field.
/// A missing field and a null one are both absent.
class JsonField {
 public:
  /// `root` must outlive it.
  JsonField(const Json& root, std::string file);
  /// Keeps `root` for as long as any of its fields lasts.
  static JsonField owning(Json root, std::string file);

  /// A member of this object; absent if this is absent.
  JsonField operator[](std::string_view key) const;
  bool present() const { return value_ != nullptr && !value_->is_null(); }
  /// Whether it is written out as null, which some settings tell from being left out.
  bool is_null() const { return value_ != nullptr && value_->is_null(); }
  /// This field if it is present, else `other`.
  const JsonField& or_else(const JsonField& other) const {
    return present() || !other.present() ? *this : other;
  }
  template <typename T>
  bool is() const {
    return value_ != nullptr && value_->get_if<T>() != nullptr;
  }

  // Each of these fails if the field is absent, of another type or out of range.
  const Json& json() const;
  bool boolean() const;
  int64_t integer(int64_t lowest, int64_t highest) const;
  double number() const;
  const std::string& string() const;
  const Json::Array& array() const;
  const Json::Object& object() const;
  std::vector<JsonField> items() const;

  /// A list's items, or else this field alone, or nothing if it is absent.
  std::vector<JsonField> one_or_many() const;
  /// Whether it is absent, false or empty, and so asks for nothing.
  bool is_unset() const;

  bool boolean_or(bool fallback) const { return present() ? boolean() : fallback; }
  int64_t integer_or(int64_t fallback, int64_t lowest, int64_t highest) const {
    return present() ? integer(lowest, highest) : fallback;
  }
  double number_or(double fallback) const { return present() ? number() : fallback; }
  double number_or(double fallback, double lowest, double highest) const;
  std::string string_or(std::string_view fallback) const {
    return present() ? string() : std::string(fallback);
  }

  /// Throws "<file>: <field> <problem>".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  /// The last step of a field's path. Fields share the steps before, so that a long path is held only once.
  struct Step;

  JsonField(const Json* value, std::shared_ptr<const Step> step) : value_(value), step_(std::move(step)) {}

  template <typename T>
  const T& expect(std::string_view kind) const;

  const Json* value_;
  std::shared_ptr<const Step> step_;
};

}  // namespace zubda
