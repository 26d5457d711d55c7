#include "models/blocks/layer_reader.h"

#include <cmath>
#include <numeric>

#include "base/error.h"

namespace zubda {

std::string LayerReader::weight_of(std::string_view name) const {
  return fmt::format("{}{}.weight", prefix, name);
}

Norm LayerReader::norm(std::string_view name, size_t width, NormKind kind, float scale) {
  if (name.empty()) return {};
  std::vector<float> gain = loader.values(weight_of(name), width);
  for (float& value : gain) value = scale * (kind == NormKind::kRmsAroundOne ? value + 1 : value);
  if (kind != NormKind::kLayer) return {loader.upload(gain), {}, width, config.norm_epsilon};
  std::vector<float> bias = loader.values(fmt::format("{}{}.bias", prefix, name), width);
  for (float& value : bias) value *= scale;
  return {loader.upload(gain), loader.upload(bias), width, config.norm_epsilon};
}

std::vector<float> LayerReader::norm_sizes(std::string_view name, size_t width) {
  if (name.empty() || !loader.quantizes()) return {};
  std::vector<float> sizes = loader.values(weight_of(name), width);
  const std::vector<float> bias = config.norm == NormKind::kLayer
                                      ? values(fmt::format("{}.bias", name), width)
                                      : std::vector<float>(width);
  for (size_t i = 0; i < width; ++i) {
    const float gain = config.norm == NormKind::kRmsAroundOne ? sizes[i] + 1 : sizes[i];
    sizes[i] = std::sqrt(gain * gain + bias[i] * bias[i]);
  }
  return sizes;
}

Convolution LayerReader::convolution(std::string_view name, Convolution shape, bool biased) {
  const std::vector<float> stored = loader.values(weight_of(name), shape.width * shape.taps);
  std::vector<float> by_tap(stored.size());
  for (size_t i = 0; i < stored.size(); ++i)
    by_tap[i % shape.taps * shape.width + i / shape.taps] = stored[i];
  shape.weights = loader.upload(by_tap);
  if (biased) shape.bias = vector(fmt::format("{}.bias", name), shape.width);
  return shape;
}

MatrixView LayerReader::view(std::string_view name, size_t rows, size_t columns) {
  const bool transposed = config.names.transposed;
  const MatrixView stored =
      loader.view(weight_of(name), transposed ? columns : rows, transposed ? rows : columns);
  return transposed ? stored.transpose() : stored;
}

float LayerReader::factor_of(const MatrixView& view) {
  const TensorInfo* info = view.tensor.info;
  if (info == nullptr || !is_block_type(info->dtype)) return 1;
  const std::string name = info->name.substr(0, info->name.rfind('.')) + ".scale";
  if (!loader.has(name)) return 1;
  const size_t count = info->shape.size() == 3 ? info->shape[0] : 1;
  std::vector<float>& factors = factors_[name];
  if (factors.empty()) factors = loader.values(name, count);
  return factors[view.first_element / (info->elements() / count)];
}

Matrix LayerReader::matrix(const MatrixView& view, Care care, std::span<const float> input_sizes) {
  Matrix made = loader.matrix(view, care, input_sizes);
  made.scale *= factor_of(view);
  return made;
}

std::vector<Matrix> LayerReader::split(const MatrixView& view, const std::vector<size_t>& parts) {
  std::vector<Matrix> made = loader.split(view, parts);
  for (Matrix& part : made) part.scale *= factor_of(view);
  return made;
}

std::vector<Linear> LayerReader::fused(std::string_view name, const std::vector<size_t>& parts,
                                       size_t columns, bool biased, Care care) {
  const size_t rows = std::reduce(parts.begin(), parts.end());
  const MatrixView whole = view(name, rows, columns);
  const std::vector<float> bias =
      biased ? loader.values(fmt::format("{}{}.bias", prefix, name), rows) : std::vector<float>();
  std::vector<Linear> linears;
  size_t first = 0;
  for (const Matrix& part : parts.size() == 1 ? std::vector{matrix(whole, care)} : split(whole, parts)) {
    linears.push_back({part, biased ? loader.upload(std::span(bias).subspan(first, part.rows)) : Buffer()});
    first += part.rows;
  }
  return linears;
}

Care LayerReader::care_for(const MatrixView& gate, const MatrixView& up) {
  return gate.shares_input_with(up) ? Care::kUsual : Care::kFloat;
}

Mlp LayerReader::checked(const Mlp& weights) const {
  if (weights.gate.empty() || share_input(weights.gate.matrix, weights.up.matrix)) return weights;
  fail("{} is damaged: a gate and its up projection in {} take their input differently; quantize again",
       loader.path().string(), prefix);
}

Mlp LayerReader::mlp(std::string_view stem, size_t width) {
  const auto name = [&](std::string_view part) {
    return stem.find("{}") != std::string_view::npos ? fmt::format(fmt::runtime(stem), part)
                                                     : fmt::format("{}{}", stem, part);
  };
  Mlp weights;
  if (!config.names.gate_up.empty() && !has(name(config.names.gate))) {
    const auto parts = fused(name(config.names.gate_up), {width, width}, config.hidden, config.mlp_bias);
    std::tie(weights.gate, weights.up) = std::tie(parts[0], parts[1]);
  } else {
    const std::string up = name(config.names.up);
    Care care = Care::kUsual;
    if (!config.names.gate.empty()) {
      const std::string gate = name(config.names.gate);
      const MatrixView gate_view = view(gate, width, config.hidden);
      care = care_for(gate_view, view(up, width, config.hidden));
      weights.gate = linear(gate, width, config.hidden, config.mlp_bias, care);
    }
    weights.up = linear(up, width, config.hidden, config.mlp_bias, care);
  }
  weights.down =
      linear(name(config.names.down), config.hidden, width, config.mlp_bias, unless_draft(Care::kWeighty));
  return checked(weights);
}

}  // namespace zubda
