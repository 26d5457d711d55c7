#include "store/gguf/header.h"

#include <algorithm>
#include <set>

#include "base/bits.h"
#include "base/error.h"
#include "base/utf8.h"

namespace zubda::gguf {
namespace {

constexpr std::string_view kMagic = "GGUF";
/// By ValueType; 0 where it varies.
constexpr size_t kValueBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

constexpr std::pair<uint32_t, DType> kElementTypes[] = {
    {0, DType::kF32},  {1, DType::kF16},  {24, DType::kI8},   {25, DType::kI16},   {26, DType::kI32},
    {27, DType::kI64}, {28, DType::kF64}, {30, DType::kBF16}, {43, DType::kF8E4M3}};

std::optional<DType> tensor_type(uint32_t number) {
  for (const auto& [listed, type] : kElementTypes) {
    if (listed == number) return type;
  }
  for (const BlockType& block : kBlockTypes) {
    if (block.number == static_cast<int64_t>(number) && number < 64) return block.type();
  }
  return std::nullopt;
}

/// Of a type that tensor_type() lacks.
std::string describe_type(uint32_t number) {
  constexpr std::pair<uint32_t, const char*> kRemovedTypes[] = {
      {4, "Q4_2"},      {5, "Q4_3"},        {31, "Q4_0_4_4"},   {32, "Q4_0_4_8"},
      {33, "Q4_0_8_8"}, {36, "IQ4_NL_4_4"}, {37, "IQ4_NL_4_8"}, {38, "IQ4_NL_8_8"}};
  for (const auto& [listed, name] : kRemovedTypes) {
    if (listed == number) return fmt::format("the type {}, which was removed from GGUF", name);
  }
  return fmt::format("GGUF type {}, which Zubda does not know", number);
}

}  // namespace

class Header::Parser {
 public:
  Parser(Header& header, Read read, uint64_t file_bytes)
      : header_(header), read_(read), file_bytes_(file_bytes) {}

  void parse() {
    if (take(kMagic.size()) != kMagic)
      fail("{} is not a GGUF file; give the model's own file", header_.source_);
    const auto version = next<uint32_t>();
    if (version != 0 && version % 0x10000 == 0)
      fail("{} is a big-endian GGUF file; use its little-endian form", header_.source_);
    if (version != 2 && version != 3)
      fail("{} is in GGUF version {}, but Zubda reads versions 2 and 3; get a current file", header_.source_,
           version);
    const uint64_t tensor_count = count("tensors", kMaxTensors);
    for (uint64_t fields = count("metadata fields", kMaxFields); fields != 0; --fields) read_field();
    const size_t fields_end = at_;
    for (uint64_t i = 0; i < tensor_count; ++i) header_.tensors.push_back(read_tensor());
    place_tensors();
    header_.bytes_.resize(fields_end);
    header_.bytes_.shrink_to_fit();
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    fail("{} is damaged or incomplete: {}; get another copy", header_.source_, problem);
  }

  /// Valid until the next call.
  std::string_view take(uint64_t bytes) {
    std::string& held = header_.bytes_;
    if (bytes > held.size() - at_) {
      if (bytes > file_bytes_ - at_) refuse("its header runs past the end of the file");
      if (bytes > kMaxHeaderBytes - at_)
        refuse(fmt::format("its header is beyond the limit of {} bytes", kMaxHeaderBytes));
      const size_t before = held.size();
      held.resize(std::min(
          {std::max<uint64_t>(at_ + bytes, before + before / 2 + (1 << 18)), file_bytes_, kMaxHeaderBytes}));
      read_(before, std::as_writable_bytes(std::span(held).subspan(before)));
    }
    at_ += bytes;
    return {held.data() + at_ - bytes, bytes};
  }

  template <typename Number>
  Number next() {
    return load<Number>(take(sizeof(Number)).data());
  }

  uint64_t count(std::string_view what, uint64_t limit) {
    const auto found = next<uint64_t>();
    if (found > limit) refuse(fmt::format("it counts {} {}, beyond the limit of {}", found, what, limit));
    return found;
  }

  std::string name() {
    std::string text(take(count("bytes in a name", 0xFFFF)));
    if (text.empty() || find_invalid_utf8(text) != std::string::npos)
      refuse(fmt::format("{} is no name for a field or a tensor", quote(text)));
    return text;
  }

  ValueType value_type(const std::string& key) {
    const auto type = next<uint32_t>();
    if (type >= std::size(kValueBytes)) refuse(fmt::format("{} has the unknown type {}", quote(key), type));
    return static_cast<ValueType>(type);
  }

  void read_field() {
    const std::string key = name();
    Place place = {value_type(key), false, 1, 0, 0};
    if (place.type == ValueType::kArray) {
      place = {value_type(key), true, count("items in an array", kMaxArrayLength), 0, 0};
      if (place.type == ValueType::kArray) {
        fail("{}: {} is a list of lists, which is not supported; convert the model again with llama.cpp",
             header_.source_, quote(key));
      }
    }
    place.offset = at_;
    take(place.count * kValueBytes[static_cast<size_t>(place.type)]);
    for (size_t i = 0; place.type == ValueType::kString && i < place.count; ++i) take(next<uint64_t>());
    place.bytes = at_ - place.offset;
    if (!header_.fields_.emplace(key, place).second) refuse(fmt::format("it has {} twice", quote(key)));
  }

  TensorInfo read_tensor() {
    TensorInfo tensor;
    tensor.name = name();
    const auto dimensions = next<uint32_t>();
    if (dimensions > 4) refuse(fmt::format("tensor {} has {} dimensions", quote(tensor.name), dimensions));
    uint64_t elements = 1;
    uint64_t bound = 1;  // An empty dimension must not hide the others' overflow.
    for (uint32_t i = 0; i < dimensions; ++i) {
      tensor.shape.insert(tensor.shape.begin(), next<uint64_t>());
      if (__builtin_mul_overflow(bound, std::max<uint64_t>(tensor.shape[0], 1), &bound) || bound >> 56 != 0)
        refuse(fmt::format("the size of tensor {} overflows", quote(tensor.name)));
      elements *= tensor.shape[0];
    }
    const auto number = next<uint32_t>();
    const std::optional<DType> type = tensor_type(number);
    if (!type) {
      fail("{}: tensor {} has {}; use a file with llama.cpp's usual types, such as Q4_K_M", header_.source_,
           quote(tensor.name), describe_type(number));
    }
    tensor.dtype = *type;
    if ((dimensions == 0 ? 1 : tensor.shape.back()) % dtype_block(*type) != 0)
      refuse(fmt::format("the rows of tensor {} are not whole blocks of {}", quote(tensor.name),
                         dtype_name(*type)));
    tensor.bytes = dtype_bytes(*type, elements);
    tensor.offset = next<uint64_t>();
    return tensor;
  }

  void place_tensors() {
    const Field field = header_["general.alignment"];
    const uint64_t alignment = field.present() ? field.integer(8, 1 << 30) : 32;
    if (alignment % 8 != 0) field.refuse("must be a multiple of 8");
    header_.data_offset = std::min<uint64_t>(round_up(at_, alignment), file_bytes_);
    const uint64_t data_bytes = file_bytes_ - header_.data_offset;
    std::ranges::stable_sort(header_.tensors, {},
                             [](const TensorInfo& tensor) { return std::pair(tensor.offset, tensor.bytes); });
    std::set<std::string_view> names;
    uint64_t end = 0;
    for (TensorInfo& tensor : header_.tensors) {
      if (!names.insert(tensor.name).second)
        refuse(fmt::format("it has tensor {} twice", quote(tensor.name)));
      if (tensor.offset < end) refuse(fmt::format("tensor {} overlaps another", quote(tensor.name)));
      if (tensor.offset > data_bytes || tensor.bytes > data_bytes - tensor.offset)
        refuse(fmt::format("tensor {} lies beyond the file's {} bytes", quote(tensor.name), file_bytes_));
      if (tensor.offset % alignment != 0)
        refuse(fmt::format("tensor {} is not aligned to {} bytes", quote(tensor.name), alignment));
      end = tensor.offset + tensor.bytes;
      tensor.offset += header_.data_offset;
    }
  }

  Header& header_;
  Read read_;
  uint64_t file_bytes_;
  size_t at_ = 0;
};

Header::Header(Read read, uint64_t file_bytes, std::string source) : source_(std::move(source)) {
  Parser(*this, read, file_bytes).parse();
}

Field Header::operator[](std::string_view key) const {
  Field field;
  field.file_ = source_;
  field.key_ = key;
  if (const auto found = fields_.find(key); found != fields_.end()) {
    const Place& place = found->second;
    field.type_ = place.type;
    field.is_array_ = place.is_array;
    field.count_ = place.count;
    field.bytes_ = std::string_view(bytes_).substr(place.offset, place.bytes);
  }
  return field;
}

std::vector<std::string> Header::keys() const {
  std::vector<std::string> all;
  all.reserve(fields_.size());
  for (const auto& [key, place] : fields_) all.push_back(key);
  return all;
}

void Field::refuse(std::string_view problem) const { fail("{}: {} {}", file_, printable(key_), problem); }

void Field::expect(bool holds, std::string_view kind) const {
  if (!present()) refuse("is missing; convert the model again with a current llama.cpp");
  if (!holds) refuse(fmt::format("must be {}", kind));
}

double Field::number_at(size_t index) const {
  const char* at = bytes_.data() + index * kValueBytes[static_cast<size_t>(type_)];
  switch (type_) {
    case ValueType::kI8: return load<int8_t>(at);
    case ValueType::kU16: return load<uint16_t>(at);
    case ValueType::kI16: return load<int16_t>(at);
    case ValueType::kU32: return load<uint32_t>(at);
    case ValueType::kI32: return load<int32_t>(at);
    case ValueType::kF32: return load<float>(at);
    case ValueType::kU64: return static_cast<double>(load<uint64_t>(at));
    case ValueType::kI64: return static_cast<double>(load<int64_t>(at));
    case ValueType::kF64: return load<double>(at);
    default: return load<uint8_t>(at);
  }
}

bool Field::boolean() const {
  expect(!is_array_ && type_ == ValueType::kBool, "true or false");
  return number_at(0) != 0;
}

double Field::number() const {
  expect(!is_array_ && type_ != ValueType::kString && type_ != ValueType::kBool, "one number");
  return number_at(0);
}

int64_t Field::integer(int64_t lowest, int64_t highest) const {
  const double value = number();
  expect(type_ != ValueType::kF32 && type_ != ValueType::kF64 && value >= static_cast<double>(lowest) &&
             value <= static_cast<double>(highest) && value < 0x1p53,
         fmt::format("a whole number from {} to {}", lowest, highest));
  return static_cast<int64_t>(value);
}

std::string_view Field::string() const {
  expect(!is_array_ && type_ == ValueType::kString, "a text");
  return bytes_.substr(sizeof(uint64_t));
}

std::vector<std::string_view> Field::strings() const {
  std::vector<std::string_view> items;
  items.reserve(count_);
  for_each_string([&](std::string_view item) { items.push_back(item); });
  return items;
}

void Field::for_each_string(FunctionRef<void(std::string_view)> visit) const {
  expect(is_array_ && type_ == ValueType::kString, "a list of texts");
  for (std::string_view rest = bytes_; !rest.empty();) {
    const std::string_view item = rest.substr(sizeof(uint64_t), load<uint64_t>(rest.data()));
    rest.remove_prefix(sizeof(uint64_t) + item.size());
    visit(item);
  }
}

std::vector<double> Field::numbers() const {
  expect(is_array_ && type_ != ValueType::kString, "a list of numbers");
  std::vector<double> items(count_);
  for (size_t i = 0; i < count_; ++i) items[i] = number_at(i);
  return items;
}

uint32_t type_number(DType type) {
  for (const auto& [number, listed] : kElementTypes) {
    if (listed == type) return number;
  }
  return kBlockTypes[block_type_row(type)].number;
}

bool is_gguf_file(const Path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  const File file = File::open(path);
  std::string start(std::min<uint64_t>(file.size(), kMagic.size()), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  return start == kMagic;
}

}  // namespace zubda::gguf
