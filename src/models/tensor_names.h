#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace zubda {

/// One way of storing a layer's experts. Names are whole, after the layer's prefix.
struct ExpertNames {
  /// With "{}" for the expert's number, unless the experts are stacked. If `up` is empty, `gate` holds both.
  /// If `gate` is empty, there is none.
  std::string_view gate;
  std::string_view up;
  std::string_view down;
  std::string_view gate_bias = {};
  std::string_view up_bias = {};
  std::string_view down_bias = {};
  /// gpt-oss's: `gate` has the rows of both in turn. Unless they are MXFP4, matrices are [inputs][outputs].
  bool paired = false;
};

/// Where a family keeps its tensors. ".weight" or ".bias" follows each name, and an empty name is a part that
/// the family lacks. Of several spellings, the first that the checkpoint has is taken.
struct TensorNames {
  std::vector<std::string_view> bodies;  ///< Before every name but the head's.
  std::vector<std::string_view> heads;
  std::string_view embedding;
  std::string_view positions;
  std::string_view final_norm;
  std::string_view layers;  ///< Then the layer's number, a dot, and one of the rest.

  std::string_view attention_norm;
  std::string_view query;
  std::string_view key;
  std::string_view value;
  std::string_view query_key_value;  ///< The three, fused. With `query`, a layer may have either.
  std::string_view query_norm;
  std::string_view key_norm;
  std::string_view attention_out;
  std::string_view attention_out_norm;
  std::string_view sinks;  ///< A whole name.

  // Latent attention: what compresses the input, the norm of that, and what expands it again.
  std::string_view query_down;
  std::string_view query_latent_norm;
  std::string_view latent_down;
  std::string_view latent_norm;
  std::string_view latent_up;
  /// Instead of `latent_up`, its two parts, stacked by head: [rank][key] and [value][rank].
  std::string_view key_up;
  std::string_view value_up;

  std::string_view index_query;
  std::string_view index_key;
  std::string_view index_query_key;  ///< Instead of those two.
  std::string_view index_query_norm;
  std::string_view index_key_norm;
  std::string_view index_weights;

  // Gated DeltaNet projects to [queries, keys, values] and a gate, and to strengths and steps. Each pair may
  // be stored apart, joined, or joined one key head at a time.
  std::string_view delta_in;
  std::string_view delta_gate;
  std::string_view delta_in_gate;
  std::string_view delta_in_gate_by_head;
  std::string_view strengths;
  std::string_view steps;
  std::string_view strengths_steps;
  std::string_view strengths_steps_by_head;
  std::string_view mamba_in;
  std::string_view convolution;
  std::string_view rates;  ///< A whole name, as are the next two.
  std::string_view step_bias;
  std::string_view skips;
  std::string_view recurrent_norm;
  std::string_view recurrent_out;
  std::string_view short_in;
  std::string_view short_convolution;
  std::string_view short_out;

  std::string_view mlp_norm;
  std::string_view mlp;  ///< Before the next four, or around them if it has "{}".
  std::string_view gate;
  std::string_view up;
  std::string_view gate_up;  ///< The two, fused.
  std::string_view down;
  std::string_view mlp_out_norm;

  std::vector<std::string_view> routers;
  std::string_view choice_bias;  ///< A whole name.
  std::vector<ExpertNames> experts;
  std::string_view shared_experts;  ///< Takes the place of `mlp`.
  std::string_view shared_gate;
  std::string_view experts_in;  ///< To and from the experts' latent width.
  std::string_view experts_out;
  // In Gemma 4, the router, the experts and the shared MLP each have their own norms.
  std::string_view router_gain;  ///< A whole name, as is the next.
  std::string_view expert_scales;
  std::string_view experts_norm;
  std::string_view experts_out_norm;
  std::string_view shared_out_norm;

  // Gemma 4's inputs for each layer. The first three follow the body.
  std::string_view layer_table;
  std::string_view layer_projection;
  std::string_view layer_projection_norm;
  std::string_view layer_input_gate;
  std::string_view layer_input_out;
  std::string_view layer_input_norm;
  std::string_view layer_scale;  ///< A whole name.

  // Qwen4's streams: one of three stems, of which the last follows the body, and then one of the parts.
  std::string_view attention_streams;
  std::string_view mlp_streams;
  std::string_view final_streams;
  std::string_view streams_norm;
  std::string_view streams_down;
  std::string_view streams_shares;
  std::string_view streams_down_shares;  ///< Instead of those two.
  std::string_view streams_up;

  std::string_view
      ngram_table;  ///< With "{}" for a shard's number; without, it is whole and follows the body.
  std::string_view ngram_key;
  std::string_view ngram_value;
  std::string_view ngram_key_norm;
  std::string_view ngram_query_norm;
  std::string_view ngram_convolution_norm;
  std::string_view ngram_convolution;

  /// Whether the layers' matrices are stored as [inputs][outputs].
  bool transposed = false;
  /// Tensors whose names hold one of these may be present and unused.
  std::vector<std::string> ignored;
};

}  // namespace zubda
