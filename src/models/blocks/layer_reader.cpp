#include "models/blocks/layer_reader.h"

#include <numeric>

#include "base/error.h"

namespace zubda {

std::string LayerReader::weight_of(std::string_view name) const {
  return fmt::format("{}{}.weight", prefix, name);
}

Norm LayerReader::norm(std::string_view name, size_t width, float scale) {
  if (name.empty()) return {};
  std::vector<float> gain = loader.values(weight_of(name), width);
  for (float& value : gain) value = scale * (config.norm == NormKind::kRmsAroundOne ? value + 1 : value);
  if (config.norm != NormKind::kLayer) return {loader.upload(gain), {}, width, config.norm_epsilon};
  std::vector<float> bias = loader.values(fmt::format("{}{}.bias", prefix, name), width);
  for (float& value : bias) value *= scale;
  return {loader.upload(gain), loader.upload(bias), width, config.norm_epsilon};
}

MatrixView LayerReader::view(std::string_view name, size_t rows, size_t columns) {
  const bool transposed = config.names.transposed;
  const MatrixView stored =
      loader.view(weight_of(name), transposed ? columns : rows, transposed ? rows : columns);
  return transposed ? stored.transpose() : stored;
}

std::vector<Linear> LayerReader::fused(std::string_view name, const std::vector<size_t>& parts,
                                       size_t columns, bool biased, Care care) {
  const size_t rows = std::reduce(parts.begin(), parts.end());
  const MatrixView whole = view(name, rows, columns);
  const std::vector<float> bias =
      biased ? loader.values(fmt::format("{}{}.bias", prefix, name), rows) : std::vector<float>();
  std::vector<Linear> linears;
  size_t first = 0;
  for (const Matrix& matrix :
       parts.size() == 1 ? std::vector{loader.matrix(whole, care)} : loader.split(whole, parts)) {
    linears.push_back(
        {matrix, biased ? loader.upload(std::span(bias).subspan(first, matrix.rows)) : Buffer()});
    first += matrix.rows;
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
  if (!config.names.gate_up.empty()) {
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
  weights.down = linear(name(config.names.down), config.hidden, width, config.mlp_bias);
  return checked(weights);
}

}  // namespace zubda
