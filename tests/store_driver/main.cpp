// Lets the Python tests reach the store:
//   store_driver read PATH...                   a line of JSON for each: its tensors, or its error
//   store_driver resolve MODEL all|tokenizer    the model's folder

#include <cstdio>
#include <vector>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/json.h"
#include "store/checkpoint.h"
#include "store/digest.h"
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

void run(std::span<const std::string_view> arguments) {
  if (arguments.size() == 3 && arguments[0] == "resolve") {
    const ModelParts parts = arguments[2] == "all" ? ModelParts::kAll : ModelParts::kTokenizer;
    std::puts(resolve_model(arguments[1], parts).c_str());
  } else if (!arguments.empty() && arguments[0] == "read") {
    for (const std::string_view path : arguments.subspan(1)) std::puts(read(path).dump().c_str());
  } else {
    fail_usage("give `read PATH...` or `resolve MODEL all|tokenizer`");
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
