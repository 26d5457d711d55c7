#include "encoders/onnx/file.h"

#include <google/protobuf/io/coded_stream.h>
#include <onnx.pb.h>

#include <algorithm>

#include "base/bits.h"
#include "base/error.h"
#include "base/float16.h"
#include "base/words.h"
#include "store/weight_files.h"

namespace zubda::encoders::onnx {
namespace {

using Tensor = ::onnx::TensorProto;

constexpr size_t kMaxFields = 500'000;
constexpr uint64_t kMaxParsedBytes = 64 << 20;

/// A field of a message, in the file.
struct Field {
  uint32_t number;
  uint64_t start;    ///< Of its tag.
  uint64_t payload;  ///< After its length. For a number, the same as `end`.
  uint64_t end;
};

size_t bytes_in(int type) {
  switch (type) {
    case Tensor::DOUBLE:
    case Tensor::INT64: return 8;
    case Tensor::FLOAT:
    case Tensor::INT32: return 4;
    case Tensor::FLOAT16:
    case Tensor::BFLOAT16: return 2;
    case Tensor::BOOL:
    case Tensor::INT8:
    case Tensor::UINT8: return 1;
    default: fail("a tensor has the type number {}, which is not supported", type);
  }
}

std::vector<double> widened(int type, std::span<const std::byte> bytes) {
  std::vector<double> values(bytes.size() / bytes_in(type));
  const auto fill = [&](const auto& value_at) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(value_at(bytes.data(), i));
  };
  using Bytes = const std::byte*;
  switch (type) {
    case Tensor::FLOAT: fill([](Bytes all, size_t i) { return load<float>(all + 4 * i); }); break;
    case Tensor::DOUBLE: fill([](Bytes all, size_t i) { return load<double>(all + 8 * i); }); break;
    case Tensor::INT64: fill([](Bytes all, size_t i) { return load<int64_t>(all + 8 * i); }); break;
    case Tensor::INT32: fill([](Bytes all, size_t i) { return load<int32_t>(all + 4 * i); }); break;
    case Tensor::FLOAT16:
      fill([](Bytes all, size_t i) { return f16_to_float(load<uint16_t>(all + 2 * i)); });
      break;
    case Tensor::BFLOAT16:
      fill([](Bytes all, size_t i) { return bf16_to_float(load<uint16_t>(all + 2 * i)); });
      break;
    case Tensor::INT8: fill([](Bytes all, size_t i) { return load<int8_t>(all + i); }); break;
    default: fill([](Bytes all, size_t i) { return load<uint8_t>(all + i); });
  }
  return values;
}

/// Walks the outer messages itself, so that protobuf never holds the weights.
class WireReader {
 public:
  explicit WireReader(const Path& path) : file_(std::make_shared<File>(File::open(path))) {
    model.path = path;
  }

  void read() {
    for (const Field& field : fields_of({0, 0, 0, file_->size()})) {
      if (field.number == ::onnx::ModelProto::kGraphFieldNumber) read_graph(field);
      if (field.number != ::onnx::ModelProto::kMetadataPropsFieldNumber) continue;
      const auto entry = parsed<::onnx::StringStringEntryProto>(bytes_of(field.payload, field.end));
      model.metadata[entry.key()] = entry.value();
    }
    std::erase_if(model.inputs, [&](const Input& input) { return model.constants.contains(input.name); });
    if (model.inputs.empty() || model.outputs.empty()) fail("it has no graph with inputs and outputs");
  }

  ModelFile model;

 private:
  [[noreturn]] static void refuse_damage() { fail("it is damaged or cut short"); }

  std::vector<Field> fields_of(const Field& message) {
    std::vector<Field> fields;
    for (uint64_t at = message.payload; at < message.end; at = fields.back().end) {
      if (++field_count_ > kMaxFields) fail("it has more than {} parts", kMaxFields);
      std::array<uint8_t, 16> head = {};
      const size_t known = std::min<uint64_t>(head.size(), message.end - at);
      file_->read_at(at, std::as_writable_bytes(std::span(head).first(known)));
      google::protobuf::io::CodedInputStream stream(head.data(), static_cast<int>(known));
      const uint32_t tag = stream.ReadTag();
      const uint32_t kind = tag % 8;  // 0 is a varint, 2 has a length, and 1 and 5 have 8 and 4 bytes.
      uint64_t value = 0;
      if (tag < 8 || (kind == 0 || kind == 2 ? !stream.ReadVarint64(&value) : kind != 1 && kind != 5))
        refuse_damage();
      const uint64_t payload = at + stream.CurrentPosition();
      const uint64_t length = kind == 2 ? value : kind == 1 ? 8 : kind == 5 ? 4 : 0;
      if (length > message.end - payload) refuse_damage();
      fields.push_back({tag / 8, at, kind == 2 ? payload : payload + length, payload + length});
    }
    return fields;
  }

  std::string bytes_of(uint64_t start, uint64_t end) {
    if ((parsed_bytes_ += end - start) > kMaxParsedBytes)
      fail("it has more than {} MB beside the raw data of its initializers", kMaxParsedBytes >> 20);
    std::string bytes(end - start, '\0');
    file_->read_at(start, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }

  template <typename Message>
  static Message parsed(const std::string& bytes) {
    Message message;
    if (!message.ParseFromString(bytes)) refuse_damage();
    return message;
  }

  void read_graph(const Field& graph) {
    using Proto = ::onnx::GraphProto;
    for (const Field& field : fields_of(graph)) {
      if (field.number == Proto::kInitializerFieldNumber) read_initializer(field);
      if (field.number == Proto::kNodeFieldNumber)
        read_operation(parsed<::onnx::NodeProto>(bytes_of(field.payload, field.end)));
      if (field.number != Proto::kInputFieldNumber && field.number != Proto::kOutputFieldNumber) continue;
      const auto info = parsed<::onnx::ValueInfoProto>(bytes_of(field.payload, field.end));
      Input input = {info.name(), {}};
      for (const auto& size : info.type().tensor_type().shape().dim())
        input.shape.push_back(std::max<int64_t>(size.dim_value(), 0));
      field.number == Proto::kInputFieldNumber ? model.inputs.push_back(input)
                                               : model.outputs.push_back(input.name);
    }
  }

  void read_initializer(const Field& whole) {
    std::string rest;
    std::optional<Field> raw;
    for (const Field& field : fields_of(whole)) {
      // Packed floats lie as raw ones do.
      const bool is_raw = field.number == Tensor::kRawDataFieldNumber ||
                          (field.number == Tensor::kFloatDataFieldNumber && field.payload != field.end);
      is_raw ? void(raw = field) : void(rest += bytes_of(field.start, field.end));
    }
    const auto tensor = parsed<Tensor>(rest);
    model.constants[tensor.name()] = constant_of(tensor, raw);
  }

  /// The file and the offset of a tensor's external data.
  std::pair<std::shared_ptr<const File>, uint64_t> external_place(const Tensor& tensor) {
    std::map<std::string, std::string> place = {{"offset", "0"}};
    for (const auto& entry : tensor.external_data()) place[entry.key()] = entry.value();
    const std::string name = place["location"].substr(place["location"].starts_with("./") ? 2 : 0);
    const Path path = model.path.parent_path() / name;
    // A link may lead only to where the model itself lies, as in a hub cache.
    const Path home = weakly_canonical(absolute(model.path)).parent_path();
    if (!stays_inside_folder(name) ||
        !stays_inside_folder(weakly_canonical(absolute(path)).lexically_relative(home).string()))
      fail("it keeps data in {}, which is outside its folder", quote(place["location"]));
    const std::optional<uint64_t> offset = parse_as<uint64_t>(place["offset"]);
    if (!offset) refuse_damage();
    std::shared_ptr<const File>& file = external_[name];
    if (!file) file = std::make_shared<File>(File::open(path));
    return {file, *offset};
  }

  Constant constant_of(const Tensor& tensor, const std::optional<Field>& raw) {
    const int type = tensor.data_type();
    const size_t width = bytes_in(type);
    const Dims shape(tensor.dims().begin(), tensor.dims().end());
    const bool whole = is_whole_type(type);
    const uint64_t bytes = width * count_of(shape);
    if (raw || tensor.data_location() == Tensor::EXTERNAL) {
      const auto place = raw ? std::pair(file_, raw->payload) : external_place(tensor);
      const uint64_t end = raw ? raw->end : place.first->size();
      if (place.second > end || bytes > end - place.second)
        fail("the data of tensor {} are cut short", quote(tensor.name()));
      return {shape, whole, [place, type, width](size_t first, size_t count) {
                std::vector<std::byte> stored(count * width);
                place.first->read_at(place.second + first * width, stored);
                return widened(type, stored);
              }};
    }
    std::vector<double> values = widened(type, std::as_bytes(std::span(tensor.raw_data())));
    values.insert(values.end(), tensor.float_data().begin(), tensor.float_data().end());
    values.insert(values.end(), tensor.double_data().begin(), tensor.double_data().end());
    values.insert(values.end(), tensor.int64_data().begin(), tensor.int64_data().end());
    for (const int32_t value : tensor.int32_data()) {
      const auto bits = static_cast<uint16_t>(value);
      values.push_back(whole                     ? static_cast<double>(value)
                       : type == Tensor::FLOAT16 ? f16_to_float(bits)
                                                 : bf16_to_float(bits));
    }
    if (values.size() != count_of(shape)) fail("the data of tensor {} are cut short", quote(tensor.name()));
    return Constant::of(shape, std::move(values), whole);
  }

  void read_operation(const ::onnx::NodeProto& node) {
    const bool is_standard = node.domain().empty() || node.domain() == "ai.onnx";
    Operation made = {is_standard ? node.op_type() : node.domain() + "." + node.op_type(),
                      node.name(),
                      {node.input().begin(), node.input().end()},
                      {node.output().begin(), node.output().end()}};
    if (made.outputs.empty()) refuse_damage();
    for (const ::onnx::AttributeProto& attribute : node.attribute()) {
      Constant& value = made.attributes[attribute.name()];
      std::vector<double> values(attribute.ints().begin(), attribute.ints().end());
      values.insert(values.end(), attribute.floats().begin(), attribute.floats().end());
      const Dims list = {std::ssize(values)};
      value = attribute.has_t() ? constant_of(attribute.t(), {})
              : attribute.type() == ::onnx::AttributeProto::INT
                  ? Constant::of({}, {static_cast<double>(attribute.i())}, true)
              : attribute.type() == ::onnx::AttributeProto::FLOAT
                  ? Constant::of({}, {attribute.f()}, false)
                  : Constant::of(list, std::move(values), attribute.floats().empty());
      if (attribute.has_s()) made.words[attribute.name()] = attribute.s();
    }
    model.operations.push_back(std::move(made));
  }

  std::shared_ptr<const File> file_;
  std::map<std::string, std::shared_ptr<const File>> external_;
  size_t field_count_ = 0;
  uint64_t parsed_bytes_ = 0;
};

bool has_onnx_name(const Path& path) { return lower_case(path.extension().string()) == ".onnx"; }

}  // namespace

ModelFile ModelFile::read(const Path& path) {
  refuse_foreign_format(File::open(path));
  WireReader reader(path);
  try {
    reader.read();
  } catch (const Error& error) {
    fail("{} cannot be read as ONNX: {}; copy or export it again", printable(path.string()), error.what());
  }
  return std::move(reader.model);
}

const std::string& ModelFile::result() const {
  for (const char* name : {"logits", "start_logits", "sentence_embedding", "last_hidden_state"}) {
    if (const auto found = std::ranges::find(outputs, name); found != outputs.end()) return *found;
  }
  return outputs[0];
}

const Operation* ModelFile::maker_of(const std::string& value) const {
  const auto found =
      std::ranges::find_if(operations, [&](const Operation& each) { return each.outputs[0] == value; });
  return found == operations.end() ? nullptr : &*found;
}

std::optional<Path> find_file(const Path& folder_or_file) {
  std::error_code ignored;
  if (!is_directory(folder_or_file, ignored))
    return has_onnx_name(folder_or_file) ? std::optional(folder_or_file) : std::nullopt;
  std::vector<std::string> names = list_folder(folder_or_file);
  if (std::ranges::any_of(names, [](const std::string& name) {
        return name.ends_with(".safetensors") || is_foreign_weight_name(name);
      }))
    return std::nullopt;
  for (const char* usual : {"model.onnx", "onnx/model.onnx"}) {
    if (exists(folder_or_file / usual, ignored)) return folder_or_file / usual;
  }
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.') || !has_onnx_name(name); });
  if (names.size() > 1)
    fail("{} holds more than one ONNX file, such as {} and {}; give the path of the one to use",
         printable(folder_or_file.string()), quote(names[0]), quote(names[1]));
  return names.empty() ? std::nullopt : std::optional(folder_or_file / names[0]);
}

}  // namespace zubda::encoders::onnx
