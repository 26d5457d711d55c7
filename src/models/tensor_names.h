#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace zubda {

/// One way of storing a layer's experts. Names are whole, after the layer's prefix.
struct ExpertNames {
  /// With "{}" for the expert's number, unless the experts are stacked. If `up` is empty, `gate` holds both.
  std::string_view gate;
  std::string_view up;
  std::string_view down;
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

  // Latent attention: what compresses the input, the norm of that, and what expands it again.
  std::string_view query_down;
  std::string_view query_latent_norm;
  std::string_view latent_down;
  std::string_view latent_norm;
  std::string_view latent_up;
  /// Instead of `latent_up`, its two parts, stacked by head: [rank][key] and [value][rank].
  std::string_view key_up;
  std::string_view value_up;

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

  /// Whether the layers' matrices are stored as [inputs][outputs].
  bool transposed = false;
  /// Tensors whose names hold one of these may be present and unused.
  std::vector<std::string> ignored;
};

}  // namespace zubda
