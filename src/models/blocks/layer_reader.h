#pragma once

#include "models/decoder_config.h"
#include "models/loading/weight_loader.h"

namespace zubda {

/// Gives a block its weights, from the tensors whose names begin with one layer's prefix. A part with an
/// empty name is one that the family lacks, and comes back empty.
class LayerReader {
 public:
  /// `body` is the prefix of the tensors that belong to no layer.
  LayerReader(const DecoderConfig& model, size_t number, KvType cache_type, WeightLoader& from,
              std::string_view body, std::string_view own_prefix)
      : config(model), layer(number), kv_type(cache_type), loader(from), prefix(own_prefix), body_(body) {}
  LayerReader outside() const { return {config, layer, kv_type, loader, body_, body_}; }

  bool has(std::string_view name) const { return !name.empty() && loader.has(weight_of(name)); }
  /// `name` is whole.
  std::vector<float> values(std::string_view name, size_t count) {
    return loader.values(prefix + std::string(name), count);
  }
  /// `name` is whole.
  Buffer vector(std::string_view name, size_t count) {
    return name.empty() ? Buffer() : loader.upload(values(name, count));
  }
  /// `scale` multiplies its results.
  Norm norm(std::string_view name, size_t width, float scale = 1) {
    return norm(name, width, config.norm, scale);
  }
  Norm norm(std::string_view name, size_t width, NormKind kind, float scale = 1);
  /// How large each of a norm's results tends to be. Empty unless the loader quantizes.
  std::vector<float> norm_sizes(std::string_view name, size_t width);
  /// For a matrix that a draft, which must be small, treats as usual.
  Care unless_draft(Care care) const { return loader.quantizes() ? care : Care::kUsual; }
  /// RMSNorm with one gain for all.
  Norm even_norm(size_t width, float gain, float epsilon) {
    return {loader.upload(std::vector(width, gain)), {}, width, epsilon};
  }
  Convolution convolution(std::string_view name, Convolution shape, bool biased);
  /// The norm of what a block adds to the residual stream, with the residual scale folded in.
  Norm output_norm(std::string_view name) { return norm(name, config.hidden, config.residual_scale); }
  Linear linear(std::string_view name, size_t rows, size_t columns, bool biased, Care care = Care::kUsual) {
    return fused(name, {rows}, columns, biased, care)[0];
  }
  /// Several projections that are stored as one, each with its number of rows. `care` is for a lone one.
  std::vector<Linear> fused(std::string_view name, const std::vector<size_t>& parts, size_t columns,
                            bool biased, Care care = Care::kUsual);
  /// GGUF keeps a factor of all of an NVFP4 matrix's weights in NAME.scale. Else 1.
  float factor_of(const MatrixView& view);
  /// With that factor.
  Matrix matrix(const MatrixView& view, Care care = Care::kUsual, std::span<const float> input_sizes = {});
  std::vector<Matrix> split(const MatrixView& view, const std::vector<size_t>& parts);
  Mlp mlp(std::string_view stem, size_t width);
  /// What makes a gate and its up projection take their input alike, where only one is stored in blocks.
  static Care care_for(const MatrixView& gate, const MatrixView& up);
  /// An error unless the gate and the up projection take their input alike.
  Mlp checked(const Mlp& weights) const;

  std::string weight_of(std::string_view name) const;
  /// The first of `choices` for which the checkpoint has the tensor `name_of(choice)`; else the first, for
  /// the error.
  template <typename Choice>
  const Choice& spelling(const std::vector<Choice>& choices, const auto& name_of) const {
    for (const Choice& choice : choices) {
      if (loader.has(name_of(choice))) return choice;
    }
    return choices.front();
  }

  const DecoderConfig& config;
  const size_t layer;
  const KvType kv_type;
  WeightLoader& loader;
  const std::string prefix;

 private:
  MatrixView view(std::string_view name, size_t rows, size_t columns);

  std::string_view body_;
  std::map<std::string, std::vector<float>> factors_;
};

}  // namespace zubda
