#pragma once

#include <map>

#include "store/safetensors.h"

// A GGUF file of version 2 or 3, little-endian, is
//
//   "GGUF", u32 version, u64 tensors, u64 fields
//   field    string key, u32 type, value
//   tensor   string name, u32 dimensions, u64 sizes (innermost first), u32 type, u64 offset in the data
//   padding to general.alignment, then the data
//
// A string is a u64 length and its bytes. An array is a u32 type, a u64 count and its values.

namespace zubda::gguf {

// Limits, far above any published file's.
constexpr uint64_t kMaxHeaderBytes = 128 << 20;
constexpr uint64_t kMaxFields = 1 << 16;
constexpr uint64_t kMaxTensors = 1 << 16;
constexpr uint64_t kMaxArrayLength = 1 << 22;

enum class ValueType : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};

/// A field of the metadata, which may be absent. It is valid while its header is. Errors name the file and
/// the key.
class Field {
 public:
  bool present() const { return bytes_.data() != nullptr; }
  bool is_array() const { return is_array_; }
  /// Of the value, or of an array's items.
  ValueType type() const { return type_; }
  /// Of an array; 1 for any other value.
  size_t size() const { return count_; }

  // Each of these fails if the field is absent, of another type or out of range.
  bool boolean() const;
  int64_t integer(int64_t lowest, int64_t highest) const;
  double number() const;
  std::string_view string() const;
  std::vector<std::string_view> strings() const;
  void for_each_string(FunctionRef<void(std::string_view)> visit) const;
  /// From an array of numbers or booleans.
  std::vector<double> numbers() const;

  /// As the file has them; of an array, only the items.
  std::string_view bytes() const { return bytes_; }

  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  friend class Header;

  double number_at(size_t index) const;
  void expect(bool holds, std::string_view kind) const;

  std::string file_;
  std::string key_;
  ValueType type_ = ValueType::kU8;
  bool is_array_ = false;
  size_t count_ = 0;
  std::string_view bytes_;
};

/// All of a file before its data, checked against the file's length.
class Header {
 public:
  /// Fills `out` from `offset` in the file.
  using Read = FunctionRef<void(uint64_t offset, std::span<std::byte> out)>;

  /// Reads little more than the header itself. Errors name `source`.
  Header(Read read, uint64_t file_bytes, std::string source);

  Field operator[](std::string_view key) const;
  /// Sorted.
  std::vector<std::string> keys() const;
  const std::string& source() const { return source_; }
  /// The memory that the fields take.
  size_t held_bytes() const { return bytes_.size(); }

  /// In file order, with the outermost size first and offsets from the start of the file. They do not
  /// overlap.
  std::vector<TensorInfo> tensors;
  uint64_t data_offset = 0;

 private:
  struct Place {
    ValueType type;
    bool is_array;
    size_t count;
    size_t offset;
    size_t bytes;
  };
  class Parser;

  std::string source_;
  std::string bytes_;
  std::map<std::string, Place, std::less<>> fields_;
};

/// Of a type that a GGUF file can have.
uint32_t type_number(DType type);

/// Whether it is a regular file that begins as GGUF does, whatever its name.
bool is_gguf_file(const Path& path);

}  // namespace zubda::gguf
