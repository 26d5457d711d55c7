#include "encoders/graph/builder.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/float16.h"

namespace zubda::encoders {
namespace {

/// PyTorch's default, which neither library's ResNet changes.
constexpr double kBatchNormEpsilon = 1e-5;

Weights stacked(const std::vector<Weights>& parts) {
  const size_t each = parts[0].rows;
  return {each * parts.size(), parts[0].columns, kFloatBits, [parts, each](size_t first, size_t count) {
            WeightRows rows;
            for (size_t at = first; at < first + count;) {
              const size_t some = std::min(each - at % each, first + count - at);
              const std::vector<float> values = parts[at / each].read(at % each, some).values;
              rows.values.insert(rows.values.end(), values.begin(), values.end());
              at += some;
            }
            return rows;
          }};
}

}  // namespace

std::optional<ModelTensor> Builder::find(const std::string& name) const {
  // The first BERTs called a norm's weight and bias gamma and beta.
  const std::string stem = name.substr(0, name.rfind('.'));
  const std::string older =
      stem.ends_with("LayerNorm") ? stem + (name.ends_with("bias") ? ".beta" : ".gamma") : name;
  for (const std::string& spelling : {prefix_ + name, name, prefix_ + older, older}) {
    if (const std::optional<ModelTensor> tensor = tensors_.find(spelling)) return tensor;
  }
  return std::nullopt;
}

ModelTensor Builder::require(const std::string& name) const {
  const std::optional<ModelTensor> tensor = find(name);
  if (!tensor)
    fail("{} has no tensor {}; take the weights and config.json from one model", tensors_.path().string(),
         quote(name));
  const DType type = tensor->info->dtype;
  if (type != DType::kF32 && type != DType::kF16 && type != DType::kBF16)
    fail("tensor {} of {} is {}; weights must be F32, F16 or BF16", quote(name), tensors_.path().string(),
         dtype_name(type));
  if (tensor->info->elements() == 0) refuse_shape(*tensor, "some values");
  return *tensor;
}

void Builder::refuse_shape(const ModelTensor& tensor, std::string_view wanted) const {
  fail("tensor {} of {} has the shape {}, but must have {}; take the weights and config.json from one model",
       quote(tensor.info->name), tensors_.path().string(), format_shape(tensor.info->shape), wanted);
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
  const std::vector<uint64_t>& shape = tensor.info->shape;
  if (shape.size() < 2 || (columns != 0 && shape.back() != columns))
    refuse_shape(tensor, columns == 0 ? "rows" : fmt::format("rows of {}", columns));
  return rows_of(tensor, shape.back());
}

size_t Builder::add(Node node) try { return graph.add(std::move(node)); } catch (const Error& error) {
  fail("{}: {}; take the weights and the configs from one model", tensors_.path().string(), error.what());
}

size_t Builder::linear(const std::vector<std::string>& names, size_t input, Activation activation,
                       std::optional<size_t> residual) {
  Node node = {
      .op = Op::kConvolve, .name = names[0], .input = input, .residual = residual, .activation = activation};
  std::vector<Weights> parts;
  for (const std::string& name : names) {
    const size_t rows = parts.emplace_back(matrix(name + ".weight", graph.shape_of(input).channels)).rows;
    if (rows != parts[0].rows) refuse_shape(require(name + ".weight"), fmt::format("{} rows", parts[0].rows));
    // Only queries, keys and values may do without.
    const std::vector<float> bias =
        names.size() > 1 && !has(name + ".bias") ? std::vector<float>(rows) : floats(name + ".bias", rows);
    node.bias.insert(node.bias.end(), bias.begin(), bias.end());
  }
  node.weights = parts.size() == 1 ? parts[0] : stacked(parts);
  return add(std::move(node));
}

Node Builder::convolution(const std::string& name, const std::string& norm, size_t input, size_t step) const {
  const ModelTensor tensor = require(name + ".weight");
  const std::vector<uint64_t>& shape = tensor.info->shape;
  const size_t channels = graph.shape_of(input).channels;
  if (shape.size() != 4 || shape[1] != channels || shape[2] != shape[3])
    refuse_shape(tensor, fmt::format("square windows over {} channels", channels));
  const size_t rows = shape[0];
  const size_t size = shape[2];
  Node node = {.op = Op::kConvolve,
               .name = name,
               .input = input,
               .bias = floats((norm.empty() ? name : norm) + ".bias", rows),
               .window = step == 0 ? Window{size, size, 0} : Window{size, step, size / 2}};
  std::vector<float> gains(rows, 1);
  if (!norm.empty()) {
    gains = floats(norm + ".weight", rows);
    const std::vector<float> means = floats(norm + ".running_mean", rows);
    const std::vector<float> variances = floats(norm + ".running_var", rows);
    for (size_t row = 0; row < rows; ++row) {
      if (variances[row] < 0)
        fail("tensor {} of {} is negative; use an undamaged model", quote(norm + ".running_var"),
             tensors_.path().string());
      gains[row] = static_cast<float>(gains[row] / std::sqrt(variances[row] + kBatchNormEpsilon));
      node.bias[row] -= means[row] * gains[row];
    }
  }
  const size_t taps = size * size;
  node.weights = rows_of(tensor, channels * taps);
  node.weights.read = [stored = node.weights.read, gains, channels, taps](size_t first, size_t count) {
    const std::vector<float> by_channel = stored(first, count).values;
    WeightRows by_tap = {std::vector<float>(by_channel.size())};
    float* to = by_tap.values.data();
    for (size_t row = 0; row < count; ++row) {
      for (size_t tap = 0; tap < taps; ++tap) {
        for (size_t channel = 0; channel < channels; ++channel)
          *to++ = by_channel[(row * channels + channel) * taps + tap] * gains[first + row];
      }
    }
    return by_tap;
  };
  return node;
}

size_t Builder::normalize(const std::string& name, size_t input, float epsilon) {
  const size_t width = graph.shape_of(input).channels;
  return add({.op = Op::kNormalize,
              .name = name,
              .input = input,
              .gain = floats(name + ".weight", width),
              .bias = floats(name + ".bias", width),
              .epsilon = epsilon});
}

void Builder::classify(const std::string& name, size_t input, size_t labels) {
  if (matrix(name + ".weight", 0).rows != labels)
    refuse_shape(require(name + ".weight"), fmt::format("a row for each of the config's {} labels", labels));
  graph.logits = linear({name}, input);
}

}  // namespace zubda::encoders
