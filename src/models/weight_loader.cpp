#include "models/weight_loader.h"

#include <algorithm>

#include "base/error.h"
#include "base/float16.h"

namespace zubda {

ModelTensor WeightLoader::take(const std::string& name, const std::vector<uint64_t>& shape) {
  const std::optional<ModelTensor> tensor = tensors_.find(name);
  if (!tensor) {
    fail("{} has no tensor {}, which config.json calls for; check that both are of the same model",
         tensors_.path().string(), quote(name));
  }
  const std::string file = tensor->file->path.string();
  if (plain_format(tensor->info->dtype) == nullptr) {
    fail("{}: tensor {} is {}; use the model's BF16, F16 or F32 weights", file, quote(name), dtype_name(tensor->info->dtype));
  }
  if (tensor->info->shape != shape) {
    fail("{}: tensor {} has shape {}, but config.json implies {}; check that both are of the same model", file,
         quote(name), format_shape(tensor->info->shape), format_shape(shape));
  }
  used_.insert(name);
  weight_count_ += tensor->info->elements();
  return *tensor;
}

Matrix WeightLoader::matrix(const std::string& name, size_t rows, size_t columns) {
  const ModelTensor tensor = take(name, {rows, columns});
  const DType type = tensor.info->dtype;
  const Format* format = form_ == WeightForm::kPlain ? plain_format(type) : lossless_format(type);
  formats_.insert(format->name);
  if (const auto stored = tensor.stored_runs(1, rows, columns); stored && format == lossless_format(type)) {
    return weights_.add(*stored, [=](size_t run, size_t /*thread*/, std::byte* out) { return tensor.read_run(0, run, out); });
  }
  const RunLayout layout(type, rows, columns);
  return weights_.add(layout, [=, this](size_t run, size_t thread, std::byte* out) {
    const auto read_rows = [&](size_t first, size_t count) {
      return tensor.read(readers_[thread], first * layout.row_bytes(), count * layout.row_bytes()).data();
    };
    return encode_run(layout, run, *format, read_rows, out);
  });
}

void WeightLoader::load_matrices(ThreadPool& pool) {
  readers_.resize(pool.size());
  weights_.load(pool);
}

Buffer WeightLoader::vector(const std::string& name, size_t width) {
  const ModelTensor tensor = take(name, {width});
  std::vector<float> values(round_up(width, kPanelRows));
  widen_to_float(tensor.info->dtype, tensor.read(readers_[0], 0, tensor.info->bytes), values.data());
  const Buffer buffer = arena_.take(values.size() * sizeof(float));
  backend_.write(std::as_bytes(std::span(values)), buffer);
  vector_bytes_ += buffer.bytes;
  return buffer;
}

bool WeightLoader::skip_if_copy(const std::string& name, const std::string& original) {
  const std::optional<ModelTensor> first = tensors_.find(name);
  const std::optional<ModelTensor> second = tensors_.find(original);
  if (!first || !second || first->info->dtype != second->info->dtype || first->info->shape != second->info->shape) return false;
  constexpr uint64_t kStep = 256 << 10;
  OriginalReader other;
  for (uint64_t at = 0; at < first->info->bytes; at += kStep) {
    const size_t bytes = std::min(kStep, first->info->bytes - at);
    if (std::memcmp(first->read(readers_[0], at, bytes).data(), second->read(other, at, bytes).data(), bytes) != 0) return false;
  }
  used_.insert(name);
  return true;
}

void WeightLoader::refuse_unused(std::span<const std::string_view> ignored) const {
  for (const OriginalFile& file : tensors_.files()) {
    for (const TensorInfo& tensor : file.tensors) {
      const auto is_in_name = [&](std::string_view part) { return tensor.name.find(part) != std::string::npos; };
      if (used_.contains(tensor.name) || std::ranges::any_of(ignored, is_in_name)) continue;
      fail("{}: tensor {} has no place in the model that config.json describes; check that both are of the same model",
           file.path.string(), quote(tensor.name));
    }
  }
}

std::string WeightLoader::format_names() const {
  std::string names;
  for (const std::string_view name : formats_) names += fmt::format("{}{}", names.empty() ? "" : "+", name);
  return names;
}

}  // namespace zubda
