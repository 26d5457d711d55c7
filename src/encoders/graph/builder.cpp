#include "encoders/graph/builder.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/float16.h"

namespace zubda::encoders {

std::optional<ModelTensor> Builder::find(const std::string& name) const {
  // The first BERTs called a norm's weight and bias gamma and beta.
  const std::string stem = name.substr(0, name.rfind('.'));
  const std::string older =
      stem.ends_with("LayerNorm") ? stem + (name.ends_with("bias") ? ".beta" : ".gamma") : name;
  // PyTorch's own attention keeps its first layer's tensors itself.
  const std::string flat = stem.ends_with("in_proj") ? stem + "_" + name.substr(stem.size() + 1) : name;
  for (const std::string& spelling : {prefix_ + name, name, prefix_ + older, older, flat}) {
    if (const std::optional<ModelTensor> tensor = tensors_.find(spelling)) return tensor;
  }
  return std::nullopt;
}

ModelTensor Builder::require(const std::string& name) const {
  const std::optional<ModelTensor> tensor = find(name);
  if (!tensor) fail("{} has no tensor {}; {}", tensors_.path().string(), quote(name), advice);
  used_.insert(tensor->info->name);
  const DType type = tensor->info->dtype;
  if (type != DType::kF32 && type != DType::kF16 && type != DType::kBF16)
    fail("tensor {} of {} is {}; weights must be F32, F16 or BF16", quote(name), tensors_.path().string(),
         dtype_name(type));
  if (tensor->info->elements() == 0) refuse_shape(*tensor, "some values");
  return *tensor;
}

void Builder::refuse_shape(const ModelTensor& tensor, std::string_view wanted) const {
  fail("tensor {} of {} has the shape {}, but must have {}; {}", quote(tensor.info->name),
       tensors_.path().string(), format_shape(tensor.info->shape), wanted, advice);
}

Weights Builder::rows_of(const ModelTensor& tensor, size_t columns) const {
  return {tensor.info->elements() / columns, columns, kFloatBits,
          [open = std::make_shared<ModelTensors>(tensors_), tensor, columns](size_t first, size_t count) {
            const size_t row_bytes = columns * dtype_bits(tensor.info->dtype) / 8;
            OriginalReader reader;
            WeightRows rows = {std::vector<float>(count * columns)};
            widen_to_float(tensor.info->dtype, tensor.read(reader, first * row_bytes, count * row_bytes),
                           rows.values.data());
            if (!all_finite(rows.values))
              fail("tensor {} of {} holds NaN or Inf; use an undamaged model", quote(tensor.info->name),
                   open->path().string());
            return rows;
          }};
}

std::vector<float> Builder::floats(const std::string& name, size_t count) const {
  const ModelTensor tensor = require(name);
  if (tensor.info->elements() != count) refuse_shape(tensor, fmt::format("{} values", count));
  return rows_of(tensor, count).read_all().values;
}

Weights Builder::matrix(const std::string& name, size_t columns) const {
  const ModelTensor tensor = require(name);
  std::vector<uint64_t> shape = tensor.info->shape;
  if (shape.size() == 4 && shape[2] * shape[3] == 1) shape.resize(2);
  if (shape.size() < 2 || (columns != 0 && shape.back() != columns))
    refuse_shape(tensor, columns == 0 ? "rows" : fmt::format("rows of {}", columns));
  return rows_of(tensor, shape.back());
}

size_t Builder::add(Node node) try { return graph.add(std::move(node)); } catch (const Error& error) {
  fail("{}: {}; {}", tensors_.path().string(), error.what(), advice);
}

size_t Builder::linear(const std::vector<std::string>& names, size_t input, Activation activation,
                       std::optional<size_t> residual) {
  Node node = {
      .op = Op::kConvolve, .name = names[0], .input = input, .residual = residual, .activation = activation};
  std::vector<Weights> parts;
  for (const std::string& name : names) {
    const size_t rows = parts.emplace_back(matrix(name + ".weight", graph.shape_of(input).channels)).rows;
    if (has_biases && rows != parts[0].rows)
      refuse_shape(require(name + ".weight"), fmt::format("{} rows", parts[0].rows));
    // Only queries, keys and values may do without.
    const std::vector<float> bias = (names.size() > 1 || !has_biases) && !has(name + ".bias")
                                        ? std::vector<float>(rows)
                                        : floats(name + ".bias", rows);
    node.bias.insert(node.bias.end(), bias.begin(), bias.end());
  }
  node.weights = Weights::stacked(parts);
  return add(std::move(node));
}

Node Builder::convolution(const std::string& name, const std::string& norm, size_t input, size_t step,
                          bool may_group) const {
  const ModelTensor tensor = require(name + ".weight");
  const std::vector<uint64_t>& shape = tensor.info->shape;
  const size_t channels = graph.shape_of(input).channels;
  if (shape.size() != 4 || (may_group ? channels % shape[1] != 0 : shape[1] != channels) ||
      shape[2] != shape[3])
    refuse_shape(tensor, fmt::format("square windows over {} channels", channels));
  const size_t rows = shape[0];
  const size_t size = shape[2];
  Node node = {.op = Op::kConvolve,
               .name = name,
               .input = input,
               .bias = floats((norm.empty() ? name : norm) + ".bias", rows),
               .window = step == 0 ? Window{size, size, 0} : Window{size, step, size / 2},
               .groups = channels / shape[1]};
  if (pads_as_tensorflow && step != 0) {
    const Shape& in = graph.shape_of(input);
    const auto padding = [&](size_t side) { return std::max((side - 1) / step * step + size, side) - side; };
    if (padding(in.height) != padding(in.width))
      fail("{} needs square pictures; change --resize or --crop", tensors_.path().string());
    node.window = {size, step, padding(in.width) / 2, padding(in.width) % 2};
  }
  std::vector<float> gains(rows, 1);
  if (!norm.empty()) {
    gains = floats(norm + ".weight", rows);
    const std::vector<float> means = floats(norm + ".running_mean", rows);
    const std::vector<float> variances = floats(norm + ".running_var", rows);
    for (size_t row = 0; row < rows; ++row) {
      if (variances[row] < 0)
        fail("tensor {} of {} is negative; use an undamaged model", quote(norm + ".running_var"),
             tensors_.path().string());
      // In floats, as PyTorch's exporters fold it, so that an ONNX file has the same weights.
      gains[row] /= std::sqrt(variances[row] + static_cast<float>(batch_norm_epsilon));
      node.bias[row] -= means[row] * gains[row];
    }
  }
  node.weights = rows_of(tensor, shape[1] * size * size).by_tap(size * size).scaled(std::move(gains));
  return node;
}

size_t Builder::normalize(const std::string& name, size_t input, float epsilon) {
  const size_t width = graph.shape_of(input).channels;
  return add({.op = Op::kNormalize,
              .name = name,
              .input = input,
              .gain = floats(name + ".weight", width),
              .bias = has_biases ? floats(name + ".bias", width) : std::vector<float>(),
              .epsilon = epsilon});
}

void Builder::classify(const std::string& name, size_t input, const Config& config) {
  if (config.counts_labels ? config.labels.empty() : !has(name + ".weight")) {
    used_.insert({name + ".weight", name + ".bias"});
    return;
  }
  if (config.counts_labels && matrix(name + ".weight", 0).rows != config.labels.size()) {
    if (config.json["label_names"].present())
      advice = fmt::format("they go from {} to {}, so give --labels one name on each line, with no header",
                           quote(config.labels.front()), quote(config.labels.back()));
    refuse_shape(name + ".weight", fmt::format("a row for each of the {} labels", config.labels.size()));
  }
  graph.logits = linear({name}, input);
}

size_t Builder::count(FunctionRef<std::string(size_t)> name) const {
  size_t found = 1;
  while (has(name(found))) ++found;
  return found;
}

void Builder::require_all_used() const {
  for (const OriginalFile& file : tensors_.files()) {
    for (const TensorInfo& tensor : file.tensors) {
      if (!used_.contains(tensor.name) && !tensor.name.ends_with("num_batches_tracked"))
        fail("tensor {} of {} has no place in this architecture; {}", quote(tensor.name),
             tensors_.path().string(), advice);
    }
  }
}

}  // namespace zubda::encoders
