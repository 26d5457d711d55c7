#pragma once

#include <unordered_map>

#include "store/gguf/configs.h"
#include "store/gguf/settings.h"

// Turns an architecture's metadata into its family's config.json. Where a key is absent, its default is
// llama.cpp's.

namespace zubda::gguf {

/// What all architectures have, and the parts that several share.
class ConfigMaker {
 public:
  ConfigMaker(std::span<const Header* const> parts, std::string_view architecture, ReadVector read_vector);
  Json finish();

  bool has(std::string_view tensor) const { return tensors_.contains(tensor); }
  const TensorInfo* find(std::string_view tensor) const {
    return has(tensor) ? tensors_.at(tensor) : nullptr;
  }
  bool has_in_layer(int64_t layer, std::string_view tensor) const;
  bool has_in_any_layer(std::string_view tensor) const;
  /// A short vector of F32.
  std::vector<float> values(std::string_view name) const;

  void set(std::string_view key, Json value);
  /// Sets the key to the size that a setting holds.
  void copy(std::string_view key, std::string_view setting, int64_t lowest = 1) {
    set(key, settings.size(setting, lowest));
  }
  /// Sets the key to `yes` or `no` for each layer.
  void set_layers(std::string_view key, FunctionRef<bool(int64_t layer)> holds, const Json& yes,
                  const Json& no);
  /// models/families/gguf_layout.cpp reads these.
  void set_layout(std::string_view key, Json value) { layout_.emplace_back(key, std::move(value)); }

  double nonzero_or(std::string_view key, double fallback);
  /// From a list, or from one number for all; zeros if it is absent.
  std::vector<double> by_layer(std::string_view key);
  /// The first of by_layer() that is not 0. Any other must be the same, unless they `may_differ`.
  int64_t first_size_or(std::string_view key, int64_t fallback, bool may_differ = false);

  int64_t read_heads();
  void read_norm_and_rope();
  /// With a rope over whole heads.
  void read_usual_body();
  void read_partly_turned_body();
  /// Whether there are any. Their router takes a softmax over the chosen ones, unless the family says more.
  bool read_experts();
  void read_required_experts(bool normalized);
  /// DeepSeek-V3's router.
  void read_grouped_routing();
  void read_latent_attention();

  Settings settings;
  int64_t hidden = 0;
  int64_t layers = 0;  ///< Without those that predict further tokens.
  int64_t heads = 0;
  int64_t head_dim = 0;
  double yarn_strength = 0;
  Json::Object more_rope;  ///< Joins YaRN's parameters.

 private:
  void refuse_other_models();
  void read_sizes();
  /// In the first layer that has this matrix.
  bool has_bias(std::string_view matrix) const;
  Json factors(std::string_view name) const;
  Json::Object read_yarn(double factor);

  const Header& header_;
  ReadVector read_vector_;
  std::unordered_map<std::string_view, const TensorInfo*> tensors_;
  Json::Object config_;
  Json::Object layout_;
};

// Values of expert_gating_func.
constexpr double kUnstatedGating = 0;
constexpr double kSoftmaxGating = 1;
constexpr double kSigmoidGating = 2;

// The architectures with recurrent layers, in hybrid_configs.cpp.
void granite_hybrid(ConfigMaker& maker);
void lfm2(ConfigMaker& maker);
void lfm2_moe(ConfigMaker& maker);
void nemotron_h(ConfigMaker& maker);
void qwen3_5(ConfigMaker& maker);
void qwen3_5_moe(ConfigMaker& maker);
void qwen3_next(ConfigMaker& maker);
void qwen4(ConfigMaker& maker);
/// What Granite's architectures share.
void read_granite_body(ConfigMaker& maker);

}  // namespace zubda::gguf
