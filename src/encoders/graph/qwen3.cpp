#include "base/error.h"
#include "base/portable_math.h"
#include "encoders/graph/families.h"
#include "models/families/common_fields.h"
#include "models/rope.h"

// An embedder that is built on Qwen3's decoder.
namespace zubda::encoders {
namespace {

std::vector<float> frequencies_of(const JsonField& config, size_t head_dim) {
  const RopeSettings rope(config);
  if (rope.type != "default")
    rope.parameters.refuse("is not supported for an embedder, whose rope must be the default one");
  const double theta = rope.theta.number_or(rope.default_theta, 1, 1e12);
  std::vector<float> frequencies(head_dim / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair)
    frequencies[pair] = 1 / static_cast<float>(portable::pow(
                                theta, 2.0 * static_cast<double>(pair) / static_cast<double>(head_dim)));
  return frequencies;
}

}  // namespace

void build_qwen3(const Config& config, Builder& builder) {
  const JsonField field = config.json;
  refuse_if_set(field["use_sliding_window"]);
  if (!field["is_causal"].boolean_or(true)) field["is_causal"].refuse("is false, which is not supported");
  if (!config.labels.empty())
    field["architectures"].refuse("names a classifier, but Qwen3 is supported only as an embedder");
  const auto heads = static_cast<size_t>(field["num_attention_heads"].integer_or(32, 1, kMaxHeads));
  const auto kv_heads =
      static_cast<size_t>(field["num_key_value_heads"].integer_or(static_cast<int64_t>(heads), 1, kMaxHeads));
  const auto head_dim = static_cast<size_t>(field["head_dim"].integer_or(128, 2, 4096));
  const float epsilon = read_epsilon(field["rms_norm_eps"], 1e-6);
  const Activation activation = read_activation(field["hidden_act"], "silu");
  // A bias by distance that hides every later token.
  std::vector<float> causal(3 * heads);
  for (size_t head = 0; head < heads; ++head) causal[3 * head + 2] = -1e9F;

  builder.allow_prefix("model.");
  builder.has_biases = false;
  const auto positions =
      static_cast<size_t>(field["max_position_embeddings"].integer_or(32768, 1, INT32_MAX));
  size_t latest = builder.add({.op = Op::kEmbed,
                               .name = "embed_tokens",
                               .weights = builder.matrix("embed_tokens.weight", 0),
                               .shape = {.height = std::min(positions, config.most_tokens)}});
  for (int64_t layer = 0; layer < field["num_hidden_layers"].integer_or(32, 1, kMaxLayers); ++layer) {
    const auto named = [&](const char* part) { return fmt::format("layers.{}.{}", layer, part); };
    const size_t inputs =
        builder.linear({named("self_attn.q_proj"), named("self_attn.k_proj"), named("self_attn.v_proj")},
                       builder.normalize(named("input_layernorm"), latest, epsilon));
    std::vector<float> gains = builder.floats(named("self_attn.q_norm.weight"), head_dim);
    std::ranges::copy(builder.floats(named("self_attn.k_norm.weight"), head_dim), std::back_inserter(gains));
    const size_t turned = builder.add({.op = Op::kRotate,
                                       .input = inputs,
                                       .gain = gains,
                                       .bias = frequencies_of(field, head_dim),
                                       .epsilon = epsilon,
                                       .heads = heads,
                                       .groups = kv_heads});
    const size_t attended = builder.add({.op = Op::kAttend, .input = turned, .bias = causal, .heads = heads});
    latest = builder.linear({named("self_attn.o_proj")}, attended, Activation::kNone, latest);
    const size_t normalized = builder.normalize(named("post_attention_layernorm"), latest, epsilon);
    const size_t gate = builder.linear({named("mlp.gate_proj")}, normalized, activation);
    const size_t wide = builder.add(
        {.op = Op::kGate, .input = builder.linear({named("mlp.up_proj")}, normalized), .residual = gate});
    latest = builder.linear({named("mlp.down_proj")}, wide, Activation::kNone, latest);
  }
  latest = builder.add({.op = config.pooling, .input = builder.normalize("norm", latest, epsilon)});
  builder.graph.features = config.unit_length ? builder.add({.op = Op::kUnit, .input = latest}) : latest;
}

}  // namespace zubda::encoders
