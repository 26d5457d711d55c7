#include "models/loading/weight_loader.h"

#include <algorithm>

#include "base/error.h"
#include "formats/quant/layout.h"
#include "store/packed/quantized_file.h"

namespace zubda {
namespace {

const Format& format_for(WeightForm form, DType type, Care care) {
  switch (care == Care::kExact && form != WeightForm::kPlain ? WeightForm::kLossless : form) {
    case WeightForm::kExact12:
    case WeightForm::kLossless: return *lossless_format(type);
    case WeightForm::kF16: return format_of(FormatId::kF16);
    case WeightForm::kBF16: return format_of(FormatId::kBF16);
    case WeightForm::kQ8: return format_of(FormatId::kQ8);
    case WeightForm::kQ4: return format_of(care == Care::kDelicate ? FormatId::kQ6 : FormatId::kQ4);
    case WeightForm::kPlain: break;
  }
  return *plain_format(type);
}

}  // namespace

bool WeightLoader::has(const std::string& name) const {
  return tensors_.find(name) || (tensors_.quantized() && tensors_.find(name + "@0"));
}

ModelTensor WeightLoader::take(const std::string& name, const std::vector<uint64_t>& shape) {
  const std::optional<ModelTensor> tensor = tensors_.find(name);
  if (!tensor) {
    fail("{} has no tensor {}, which config.json calls for; check that both are of the same model",
         tensors_.path().string(), quote(name));
  }
  const std::string file = tensor->file->path.string();
  const bool quantized = tensors_.quantized() && shape.size() == 2 && tensor->info->dtype == kQuantizedType;
  if (!quantized && plain_format(tensor->info->dtype) == nullptr) {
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
  return {name,    true, tensors_.quantized() ? ModelTensor() : take(name, {rows, columns}), 0, rows, columns,
          columns, 1};
}

MatrixView WeightLoader::stacked_view(const std::string& name, size_t count, size_t index, size_t rows,
                                      size_t columns) {
  return {name,
          false,
          tensors_.quantized() ? ModelTensor() : take(name, {count, rows, columns}),
          index * rows * columns,
          rows,
          columns,
          columns,
          1};
}

Matrix WeightLoader::matrix(const MatrixView& view, Care care) {
  if (tensors_.quantized())
    return matrices_.emplace_back(LoadedMatrix{view, add_from_quantized(view)}).matrix;
  const DType type = view.tensor.info->dtype;
  if (is_block_type(type) && form_ != WeightForm::kLossless && form_ != WeightForm::kPlain)
    fail("{} is already quantized, as {}; leave out --weights, or give the original model", path().string(),
         dtype_name(type));
  const bool widened = is_block_type(type) && (care == Care::kFloat || !view.is_contiguous());
  const Format& format = format_for(form_, widened ? DType::kF32 : type, care);
  if (care != Care::kExact) formats_.insert(format_for(form_, type, Care::kUsual).name);
  const RunLayout layout(layout_type(format), view.rows, view.columns);
  lossy_ = lossy_ || (layout.type != type && !widened);
  const Matrix made = layout.type == type ? add_lossless(view, format)
                                          : weights_.add(layout, origins_.encoded(view, layout, format));
  return matrices_.emplace_back(LoadedMatrix{view, made}).matrix;
}

Matrix WeightLoader::add_lossless(const MatrixView& view, const Format& format) {
  const size_t elements = view.rows * view.columns;
  if (view.is_contiguous() && view.first_element % elements == 0 && &format == lossless_format(format.type)) {
    if (const auto stored =
            view.tensor.stored_runs(view.tensor.info->elements() / elements, view.rows, view.columns)) {
      return weights_.add(*stored, origins_.stored(view.tensor, view.first_element / elements, view.name()));
    }
  }
  const RunLayout layout(format.type, view.rows, view.columns);
  return weights_.add(layout, origins_.encoded(view, layout, format));
}

Matrix WeightLoader::add_from_quantized(const MatrixView& view) {
  if (form_ != WeightForm::kLossless)
    fail("{} is already quantized; leave out --weights, or give the original model", path().string());
  const ModelTensor tensor = take(view.name(), {view.rows, view.columns});
  const std::optional<RunLayout> stored = tensor.stored_runs(1, view.rows, view.columns);
  if (!stored)
    fail("{} is damaged: {} is not stored as a matrix; quantize again", path().string(), quote(view.name()));
  formats_ = {"quantized"};
  lossy_ = lossy_ || stored->quantized();
  Matrix made = weights_.add(*stored, origins_.stored(tensor, 0, view.name()));
  if (const std::optional<std::string> name = input_scales_of(tensor)) {
    if (!input_scales_.contains(*name)) {
      std::vector<float> scales = values(*name, view.columns);
      weight_count_ -= scales.size();
      scales.resize(round_up(scales.size(), quant::kGroupColumns));
      input_scales_[*name] = upload(scales);
    }
    take(*name, {view.columns});
    made.input_scales = input_scales_[*name];
  }
  return made;
}

std::vector<Matrix> WeightLoader::split(const MatrixView& view, const std::vector<size_t>& parts) {
  // Parts that begin with a panel share one matrix, which a packed file holds ready.
  const bool aligned =
      !parts_apart_ && !tensors_.quantized() &&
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

void WeightLoader::pass_over(const MatrixView& view) {
  if (tensors_.quantized()) {
    const ModelTensor tensor = take(view.name(), {view.rows, view.columns});
    if (const std::optional<std::string> scales = input_scales_of(tensor)) passed_scales_.insert(*scales);
  }
  weight_count_ -= view.rows * view.columns;
}

std::vector<float> WeightLoader::values(const std::string& name, size_t count) {
  const ModelTensor tensor = take(name, {count});
  vectors_.push_back(tensor);
  std::vector<float> widened(count);
  dequantize(tensor.info->dtype, tensor.read(reader_, 0, tensor.info->bytes).data(), count, widened.data());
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
  if (tensors_.quantized() || !first || !second || first->info->dtype != second->info->dtype ||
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
      if (used_.contains(tensor.name) || passed_scales_.contains(tensor.name) ||
          std::ranges::any_of(ignored, is_in_name))
        continue;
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
