// Lets the Python tests reach the store:
//   store_driver read PATH...                   a line of JSON for each: its tensors, or its error
//   store_driver header PATH...                 the same for GGUF headers, with the bytes that were read
//   store_driver text GGUF FOLDER               writes the text files that its metadata gives
//   store_driver resolve MODEL all|tokenizer    the model's folder or file

#include <cstdio>
#include <vector>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/json.h"
#include "store/checkpoint.h"
#include "store/digest.h"
#include "store/gguf/text_files.h"
#include "store/packed/model_tensors.h"
#include "store/resolve_model.h"

namespace zubda {
namespace {

Json describe(const ModelTensor& tensor) {
  OriginalReader reader;
  Digest digest = Digest::sha256();
  digest.update(tensor.read(reader, 0, tensor.info->bytes));
  return Json::Object{{"dtype", dtype_name(tensor.info->dtype)},
                      {"shape", Json::Array(tensor.info->shape.begin(), tensor.info->shape.end())},
                      {"sha256", digest.hex()}};
}

Json read(const Path& path) try {
  const auto metadata = open_checkpoint(path).front().metadata();
  const ModelTensors model = ModelTensors::open(path);
  Json::Object tensors;
  for (const OriginalFile& file : model.files()) {
    for (const TensorInfo& info : file.tensors) {
      if (model.find(info.name).value_or(ModelTensor{}).info == &info)
        tensors.emplace_back(info.name, describe({&file, &info}));
    }
  }
  return Json::Object{{"tensors", std::move(tensors)},
                      {"metadata", Json::Object(metadata.begin(), metadata.end())}};
} catch (const Error& error) {
  return Json::Object{{"error", error.what()}};
}

gguf::Header open_header(const Path& path, uint64_t& bytes_read) {
  const File file = File::open(path);
  const auto read = [&](uint64_t offset, std::span<std::byte> out) {
    file.read_at(offset, out);
    bytes_read += out.size();
  };
  return {read, file.size(), path.string()};
}

Json describe(const gguf::Field& field) {
  const auto list = [](const auto& items) { return Json::Array(items.begin(), items.end()); };
  if (field.type() == gguf::ValueType::kString)
    return field.is_array() ? list(field.strings()) : Json(field.string());
  if (field.is_array()) return list(field.numbers());
  return field.type() == gguf::ValueType::kBool ? Json(field.boolean()) : Json(field.number());
}

Json read_header(const Path& path) {
  uint64_t bytes_read = 0;
  Json::Object fields;
  Json::Object tensors;
  try {
    const gguf::Header header = open_header(path, bytes_read);
    for (const std::string& key : header.keys()) fields.emplace_back(key, describe(header[key]));
    for (const TensorInfo& tensor : header.tensors) {
      tensors.emplace_back(tensor.name, Json::Array{dtype_name(tensor.dtype),
                                                    Json::Array(tensor.shape.begin(), tensor.shape.end()),
                                                    tensor.offset, tensor.bytes});
    }
  } catch (const Error& error) {
    return Json::Object{{"error", error.what()}, {"bytes_read", bytes_read}};
  }
  return Json::Object{
      {"fields", std::move(fields)}, {"tensors", std::move(tensors)}, {"bytes_read", bytes_read}};
}

void write_text_files(const Path& path, const Path& folder) {
  uint64_t bytes_read = 0;
  const gguf::Header header = open_header(path, bytes_read);
  for (const std::string& name : gguf::text_file_names(header)) {
    create_directories((folder / name).parent_path());
    write_file(folder / name, gguf::text_file(header, name).value(), IfExists::kReplace);
  }
}

void run(std::span<const std::string_view> arguments) {
  if (arguments.size() == 3 && arguments[0] == "resolve") {
    const ModelParts parts = arguments[2] == "all" ? ModelParts::kAll : ModelParts::kTokenizer;
    std::puts(resolve_model(arguments[1], parts).c_str());
  } else if (!arguments.empty() && arguments[0] == "read") {
    for (const std::string_view path : arguments.subspan(1)) std::puts(read(path).dump().c_str());
  } else if (!arguments.empty() && arguments[0] == "header") {
    for (const std::string_view path : arguments.subspan(1)) std::puts(read_header(path).dump().c_str());
  } else if (arguments.size() == 3 && arguments[0] == "text") {
    write_text_files(arguments[1], arguments[2]);
  } else {
    fail_usage("give `read PATH...`, `header PATH...`, `text GGUF FOLDER` or `resolve MODEL all|tokenizer`");
  }
}

}  // namespace
}  // namespace zubda

int main(int count, char** values) try {
  zubda::catch_interrupts();
  zubda::run(std::vector<std::string_view>(values + 1, values + count));
  return 0;
} catch (const zubda::Error& error) {
  std::fprintf(stderr, "zubda: %s\n", error.what());
  return 1;
}
