#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "backend/activation.h"
#include "models/blocks/assignment.h"
#include "models/blocks/kinds.h"
#include "models/rope.h"
#include "models/tensor_names.h"
#include "store/model_source.h"
#include "store/scaled/quantization_config.h"

namespace zubda {

enum class NormKind {
  kRms,
  kRmsAroundOne,  ///< The stored gain is the difference from 1.
  kLayer,
};

/// DeepSeek's attention, in which all heads share one compressed key and value.
struct LatentShape {
  size_t query_rank = 0;  ///< 0 if queries are not compressed.
  size_t rank = 0;
  size_t qk_nope_head_dim = 0;  ///< The part of a head's key that does not turn.
  size_t qk_rope_head_dim = 0;  ///< The rest, which is the same for all heads.
  size_t value_width = 0;
  float norm_epsilon = 0;
};

struct LayerConfig {
  bool has_experts() const { return std::ranges::count(blocks, &experts_block) != 0; }

  std::vector<BlockKind> blocks = {attention_block, mlp_block};
  float attention_scale = 0;
  size_t window = 0;  ///< 0 for none.
  size_t rope = 0;    ///< Which of the ropes.
  // Where they differ from the model's.
  std::optional<size_t> kv_heads = {};
  std::optional<size_t> head_dim = {};
  /// An earlier layer whose keys and values this one reads, having none of its own.
  std::optional<size_t> kv_from = {};
  /// By expert: whether another process holds it. Empty if all are here.
  std::vector<bool> absent_experts = {};
};

/// Everything that tells one decoder from another. Nothing else looks at the architecture.
struct DecoderConfig {
  static DecoderConfig load(const ModelSource& source);

  size_t vocabulary = 0;
  size_t hidden = 0;
  size_t max_positions = 0;
  std::vector<LayerConfig> layers;
  bool tied_head = false;
  NormKind norm = NormKind::kRms;
  float norm_epsilon = 0;

  size_t query_heads = 0;
  size_t kv_heads = 0;
  size_t head_dim = 0;
  bool attention_bias = false;
  bool attention_out_bias = false;
  bool norms_span_heads = false;  ///< Whether QK-norm is over all heads at once.
  std::vector<Rope> ropes;        ///< Empty if positions are learned.
  bool interleaved_rope = false;  ///< Whether neighbours turn together, and not a head's two halves.
  std::optional<LatentShape> latent;

  size_t mlp_width = 0;
  bool mlp_bias = false;
  Activation activation = Activation::kSilu;
  Routing routing;
  size_t expert_width = 0;
  size_t shared_expert_width = 0;

  float embedding_scale = 1;
  float residual_scale = 1;  ///< Of what attention and the MLP add.
  float logit_scale = 1;

  TensorNames names;
  std::optional<QuantizationConfig> quantization;
};

}  // namespace zubda
