#pragma once

#include "store/gguf/header.h"

namespace zubda::gguf {

/// The fields of a file that is to be written. Numbers get the types that llama.cpp asks for: U32, I32 in
/// arrays, and F32.
class Metadata {
 public:
  void set(std::string_view key, bool value);
  void set(std::string_view key, size_t value);
  void set_signed(std::string_view key, int32_t value);
  void set(std::string_view key, double value);
  void set(std::string_view key, std::string_view value);
  void set(std::string_view key, const char* value) { set(key, std::string_view(value)); }
  void set(std::string_view key, const std::vector<bool>& values);
  void set(std::string_view key, const std::vector<int32_t>& values);
  void set(std::string_view key, const std::vector<float>& values);
  void set(std::string_view key, const std::vector<std::string>& values);
  /// As another file has it.
  void set(std::string_view key, const Field& field);

  /// The whole header, padded. Gives each tensor its offset and length in the file, from its type and shape.
  std::string header_for(std::span<TensorInfo> tensors) const;

  static constexpr uint64_t kAlignment = 32;

 private:
  void put(std::string_view key, ValueType type, std::optional<size_t> count, std::string_view bytes);

  std::vector<std::pair<std::string, std::string>> fields_;  ///< Each key, and what follows it in the file.
};

}  // namespace zubda::gguf
