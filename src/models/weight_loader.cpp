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
    fail("{}: tensor {} is {}; use the model's BF16, F16 or F32 weights", file, quote(name),
         dtype_name(tensor->info->dtype));
  }
  if (tensor->info->shape != shape) {
    fail("{}: tensor {} has shape {}, but config.json implies {}; check that both are of the same model",
         file, quote(name), format_shape(tensor->info->shape), format_shape(shape));
  }
  if (used_.insert(name).second) weight_count_ += tensor->info->elements();
  return *tensor;
}

MatrixView WeightLoader::view(const std::string& name, size_t rows, size_t columns) {
  return {take(name, {rows, columns}), 0, rows, columns, columns, 1};
}

MatrixView WeightLoader::stacked_view(const std::string& name, size_t count, size_t index, size_t rows,
                                      size_t columns) {
  return {take(name, {count, rows, columns}), index * rows * columns, rows, columns, columns, 1};
}

Matrix WeightLoader::matrix(const MatrixView& view) {
  const DType type = view.tensor.info->dtype;
  const Format* format = form_ == WeightForm::kPlain ? plain_format(type) : lossless_format(type);
  formats_.insert(format->name);
  const size_t elements = view.rows * view.columns;
  if (view.column_step == 1 && view.first_element % elements == 0 && format == lossless_format(type)) {
    if (const auto stored =
            view.tensor.stored_runs(view.tensor.info->elements() / elements, view.rows, view.columns)) {
      return weights_.add(*stored, [=](size_t run, size_t /*thread*/, std::byte* out) {
        return view.tensor.read_run(view.first_element / elements, run, out);
      });
    }
  }
  const RunLayout layout(type, view.rows, view.columns);
  return weights_.add(layout, [=, this](size_t run, size_t thread, std::byte* out) {
    const auto read_rows = [&](size_t first, size_t count) {
      return matrix_readers_[thread].read_rows(view, first, count);
    };
    return encode_run(layout, run, *format, read_rows, out);
  });
}

std::vector<Matrix> WeightLoader::split(const MatrixView& view, const std::vector<size_t>& parts) {
  // Parts that begin with a panel share one matrix, which a packed file holds ready.
  const bool aligned =
      std::all_of(parts.begin(), parts.end() - 1, [](size_t rows) { return rows % kPanelRows == 0; });
  const Matrix whole = aligned ? matrix(view) : Matrix();
  std::vector<Matrix> matrices;
  size_t first = 0;
  for (const size_t rows : parts) {
    matrices.push_back(aligned ? whole.slice(first, rows) : matrix(view.slice(first, rows)));
    first += rows;
  }
  return matrices;
}

void WeightLoader::load_matrices(ThreadPool& pool) {
  matrix_readers_.resize(pool.size());
  weights_.load(pool);
}

std::vector<float> WeightLoader::values(const std::string& name, size_t count) {
  const ModelTensor tensor = take(name, {count});
  std::vector<float> widened(count);
  widen_to_float(tensor.info->dtype, tensor.read(reader_, 0, tensor.info->bytes), widened.data());
  return widened;
}

Buffer WeightLoader::upload(std::span<const float> values) {
  std::vector<float> padded(round_up(values.size(), kPanelRows));
  std::ranges::copy(values, padded.begin());
  const Buffer buffer = arena_.take(padded.size() * sizeof(float));
  backend_.write(std::as_bytes(std::span(padded)), buffer);
  vector_bytes_ += buffer.bytes;
  return buffer;
}

bool WeightLoader::skip_if_copy(const std::string& name, const std::string& original) {
  const std::optional<ModelTensor> first = tensors_.find(name);
  const std::optional<ModelTensor> second = tensors_.find(original);
  if (!first || !second || first->info->dtype != second->info->dtype ||
      first->info->shape != second->info->shape)
    return false;
  constexpr uint64_t kStep = 256 << 10;
  OriginalReader other;
  for (uint64_t at = 0; at < first->info->bytes; at += kStep) {
    const size_t bytes = std::min(kStep, first->info->bytes - at);
    if (std::memcmp(first->read(reader_, at, bytes).data(), second->read(other, at, bytes).data(), bytes) !=
        0)
      return false;
  }
  used_.insert(name);
  return true;
}

void WeightLoader::refuse_unused(std::span<const std::string> ignored) const {
  for (const OriginalFile& file : tensors_.files()) {
    for (const TensorInfo& tensor : file.tensors) {
      const auto is_in_name = [&](std::string_view part) {
        return tensor.name.find(part) != std::string::npos;
      };
      if (used_.contains(tensor.name) || std::ranges::any_of(ignored, is_in_name)) continue;
      fail(
          "{}: tensor {} has no place in the model that config.json describes; check that both are of the "
          "same model",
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
