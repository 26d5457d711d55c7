#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace zubda::torch {

/// What a Python pickle describes. Nothing in it is run: a call is only written down.
class Pickle {
 public:
  static constexpr uint64_t kMaxBytes = 50'000'000;
  static constexpr size_t kMaxValues = 1'000'000;

  struct Value {
    enum class Kind {
      kOther,  ///< None, a float, or an integer beyond 64 bits.
      kInteger,
      kText,
      kList,       ///< Also a tuple or a set.
      kDict,       ///< Keys and values in turn.
      kName,       ///< Of a function or a class, as "module.name".
      kCall,       ///< The function and the arguments.
      kPersistent  ///< One item, by which the pickle's writer knows something outside it.
    };

    Kind kind = Kind::kOther;
    int64_t integer = 0;
    std::string text = {};
    std::vector<uint32_t> items = {};  ///< Places in values(). They may lead in a circle.
  };

  /// Reads one of protocol 2 to 5 from `offset`, and moves that to its end. Errors do not name the file.
  Pickle(const File& file, uint64_t& offset, uint64_t end);

  const Value& root() const { return values_[root_]; }
  std::span<const Value> values() const { return values_; }
  /// Of kOther, if it has no such item.
  const Value& item(const Value& parent, size_t index) const;
  /// The name of a call's function; or empty.
  std::string_view callee(const Value& call) const;

 private:
  std::vector<Value> values_;
  uint32_t root_ = 0;
};

}  // namespace zubda::torch
