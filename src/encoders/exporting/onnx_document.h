#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/file.h"

namespace onnx {
class ModelProto;
}

namespace zubda::encoders {

/// An ONNX model in the making. Values go by name. Only this class sees protobuf, which is slow to compile.
class OnnxDocument {
 public:
  using Integers = std::vector<int64_t>;
  using Attributes = std::map<std::string, std::variant<int64_t, float, Integers>>;
  /// A size, or the name of one that is free.
  using Dimension = std::variant<int64_t, std::string>;
  /// ONNX's own numbers.
  enum class Type { kFloat = 1, kUint8 = 2, kInt8 = 3, kInt32 = 6, kInt64 = 7 };

  OnnxDocument();
  ~OnnxDocument();

  std::string input(const std::string& name, Type type, const std::vector<Dimension>& shape);
  void output(const std::string& name, const std::string& value, const std::vector<Dimension>& shape);
  std::string node(const std::string& op, const std::vector<std::string>& inputs,
                   const Attributes& attributes = {});
  std::string constant(Type type, const Integers& shape, std::span<const std::byte> bytes);
  void add_property(const std::string& key, const std::string& value);
  /// Returns the file's size.
  uint64_t write(AtomicFile& file) const;

  std::string floats(const Integers& shape, std::span<const float> values) {
    return constant(Type::kFloat, shape, std::as_bytes(values));
  }
  std::string scalar(float value) { return floats({}, {&value, 1}); }
  std::string integer(int64_t value) {
    return constant(Type::kInt64, {}, std::as_bytes(std::span(&value, 1)));
  }
  std::string integers(const Integers& values) {
    return constant(Type::kInt64, {std::ssize(values)}, std::as_bytes(std::span(values)));
  }

 private:
  std::unique_ptr<::onnx::ModelProto> model_;
};

}  // namespace zubda::encoders
