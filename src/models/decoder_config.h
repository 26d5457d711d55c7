#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "models/rope.h"

namespace zubda {

/// Where a family keeps its tensors. ".weight" or ".bias" follows each name.
struct TensorNames {
  std::string_view body;  ///< Before every name but the head's; a checkpoint of the body alone omits it.
  std::string_view embedding;
  std::string_view final_norm;
  std::string_view head;
  std::string_view layers;  ///< Then the layer's number, a dot, and one of these:
  std::string_view attention_norm;
  std::string_view query;
  std::string_view key;
  std::string_view value;
  std::string_view attention_out;
  std::string_view mlp_norm;
  std::string_view gate;
  std::string_view up;
  std::string_view down;
  /// Tensors whose names hold one of these may be present and unused.
  std::vector<std::string_view> ignored;
};

/// Everything that tells one decoder from another. Nothing else looks at the architecture.
struct DecoderConfig {
  /// Reads `folder`/config.json.
  static DecoderConfig load(const Path& folder);

  size_t vocabulary = 0;
  size_t hidden = 0;
  size_t layers = 0;
  size_t query_heads = 0;
  size_t kv_heads = 0;
  size_t head_width = 0;
  size_t mlp_width = 0;
  size_t max_positions = 0;
  float norm_epsilon = 0;
  bool tied_head = false;
  bool attention_bias = false;
  bool mlp_bias = false;
  Rope rope;
  TensorNames names;
};

}  // namespace zubda
