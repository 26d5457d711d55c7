#include "store/gguf/header_writer.h"

#include <algorithm>

#include "base/bits.h"

namespace zubda::gguf {
namespace {

template <typename Value>
std::string stored(Value value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Value>
std::string_view stored_items(const std::vector<Value>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value)};
}

std::string stored_text(std::string_view text) { return stored<uint64_t>(text.size()).append(text); }

}  // namespace

void Metadata::put(std::string_view key, ValueType type, std::optional<size_t> count,
                   std::string_view bytes) {
  std::string value =
      count ? stored(ValueType::kArray) + stored(type) + stored<uint64_t>(*count) : stored(type);
  std::erase_if(fields_, [&](const auto& field) { return field.first == key; });
  fields_.emplace_back(key, std::move(value.append(bytes)));
}

void Metadata::set(std::string_view key, bool value) { put(key, ValueType::kBool, {}, stored(value)); }

void Metadata::set(std::string_view key, size_t value) {
  put(key, ValueType::kU32, {}, stored(static_cast<uint32_t>(value)));
}

void Metadata::set_signed(std::string_view key, int32_t value) {
  put(key, ValueType::kI32, {}, stored(value));
}

void Metadata::set(std::string_view key, double value) {
  put(key, ValueType::kF32, {}, stored(static_cast<float>(value)));
}

void Metadata::set(std::string_view key, std::string_view value) {
  put(key, ValueType::kString, {}, stored_text(value));
}

void Metadata::set(std::string_view key, const std::vector<bool>& values) {
  put(key, ValueType::kBool, values.size(), std::string(values.begin(), values.end()));
}

void Metadata::set(std::string_view key, const std::vector<int32_t>& values) {
  put(key, ValueType::kI32, values.size(), stored_items(values));
}

void Metadata::set(std::string_view key, const std::vector<float>& values) {
  put(key, ValueType::kF32, values.size(), stored_items(values));
}

void Metadata::set(std::string_view key, const std::vector<std::string>& values) {
  std::string bytes;
  for (const std::string& value : values) bytes += stored_text(value);
  put(key, ValueType::kString, values.size(), bytes);
}

void Metadata::set(std::string_view key, const Field& field) {
  put(key, field.type(), field.is_array() ? std::optional(field.size()) : std::nullopt, field.bytes());
}

std::string Metadata::header_for(std::span<TensorInfo> tensors) const {
  std::string bytes =
      "GGUF" + stored<uint32_t>(3) + stored<uint64_t>(tensors.size()) + stored<uint64_t>(fields_.size());
  for (const auto& [key, value] : fields_) bytes.append(stored_text(key)).append(value);
  uint64_t offset = 0;
  for (TensorInfo& tensor : tensors) {
    bytes += stored_text(tensor.name) + stored<uint32_t>(tensor.shape.size());
    std::for_each(tensor.shape.rbegin(), tensor.shape.rend(), [&](uint64_t size) { bytes += stored(size); });
    tensor.offset = offset;
    tensor.bytes = dtype_bytes(tensor.dtype, tensor.elements());
    bytes += stored(type_number(tensor.dtype)) + stored(offset);
    offset += round_up(tensor.bytes, kAlignment);
  }
  bytes.resize(round_up(bytes.size(), kAlignment));
  for (TensorInfo& tensor : tensors) tensor.offset += bytes.size();
  return bytes;
}

}  // namespace zubda::gguf
