#include "models/weight_loader.h"

#include <algorithm>

#include "base/error.h"
#include "base/float16.h"

namespace zubda {

StoredTensor WeightLoader::take(const std::string& name, const std::vector<uint64_t>& shape) {
  const std::optional<StoredTensor> tensor = checkpoint_.find(name);
  if (!tensor) {
    fail("{} has no tensor {}, which config.json calls for; check that both are of the same model",
         checkpoint_.path().string(), quote(name));
  }
  const std::string file = tensor->file->file().path().string();
  if (plain_format(tensor->info->dtype) == nullptr) {
    fail("{}: tensor {} is {}; use the model's BF16, F16 or F32 weights", file, quote(name),
         dtype_name(tensor->info->dtype));
  }
  if (tensor->info->shape != shape) {
    fail("{}: tensor {} has shape {}, but config.json implies {}; check that both are of the same model",
         file, quote(name), format_shape(tensor->info->shape), format_shape(shape));
  }
  used_.insert(name);
  weight_count_ += tensor->info->elements();
  return *tensor;
}

Matrix WeightLoader::matrix(const std::string& name, size_t rows, size_t columns) {
  const StoredTensor tensor = take(name, {rows, columns});
  const DType type = tensor.info->dtype;
  const Format* format = form_ == WeightForm::kPlain ? plain_format(type) : lossless_format(type);
  formats_.insert(format->name);
  const RunLayout layout(type, rows, columns);
  return weights_.add(layout, [=](size_t run, VirtualMemory& scratch, std::byte* out) {
    const size_t row_bytes = tensor.info->bytes / rows;
    const auto read_rows = [&](size_t first, size_t count) -> const std::byte* {
      auto* values = scratch.at_least<std::byte>(kPanelRows * row_bytes);
      tensor.file->file().read_at(tensor.info->offset + first * row_bytes, {values, count * row_bytes});
      return values;
    };
    return encode_run(layout, run, *format, read_rows, out);
  });
}

Buffer WeightLoader::vector(const std::string& name, size_t width) {
  const StoredTensor tensor = take(name, {width});
  std::vector<std::byte> stored(tensor.info->bytes);
  tensor.file->file().read_at(tensor.info->offset, stored);
  std::vector<float> values(round_up(width, kPanelRows));
  widen_to_float(tensor.info->dtype, stored, values.data());
  const Buffer buffer = arena_.take(values.size() * sizeof(float));
  backend_.write(std::as_bytes(std::span(values)), buffer);
  vector_bytes_ += buffer.bytes;
  return buffer;
}

bool WeightLoader::skip_if_copy(const std::string& name, const std::string& original) {
  const std::optional<StoredTensor> first = checkpoint_.find(name);
  const std::optional<StoredTensor> second = checkpoint_.find(original);
  if (!first || !second || first->info->dtype != second->info->dtype ||
      first->info->shape != second->info->shape)
    return false;
  constexpr uint64_t kStep = 256 << 10;
  std::vector<std::byte> ours;
  std::vector<std::byte> theirs;
  for (uint64_t at = 0; at < first->info->bytes; at += kStep) {
    ours.resize(std::min(kStep, first->info->bytes - at));
    theirs.resize(ours.size());
    first->file->file().read_at(first->info->offset + at, ours);
    second->file->file().read_at(second->info->offset + at, theirs);
    if (std::memcmp(ours.data(), theirs.data(), ours.size()) != 0) return false;
  }
  used_.insert(name);
  return true;
}

void WeightLoader::refuse_unused(std::span<const std::string_view> ignored) const {
  for (const StoredTensor& tensor : checkpoint_.tensors()) {
    const std::string& name = tensor.info->name;
    const auto is_in_name = [&](std::string_view part) { return name.find(part) != std::string::npos; };
    if (used_.contains(name) || std::ranges::any_of(ignored, is_in_name)) continue;
    fail(
        "{}: tensor {} has no place in the model that config.json describes; check that both are of the same "
        "model",
        tensor.file->file().path().string(), quote(name));
  }
}

std::string WeightLoader::format_names() const {
  std::string names;
  for (const std::string_view name : formats_) names += fmt::format("{}{}", names.empty() ? "" : "+", name);
  return names;
}

}  // namespace zubda
