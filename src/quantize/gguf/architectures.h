#pragma once

#include "models/decoder_config.h"
#include "store/gguf/header_writer.h"

namespace zubda::gguf {

/// How llama.cpp wants a family's tensors, where that is not as usual.
struct Conventions {
  std::string_view architecture;
  /// The two values of a head that turn together lie side by side.
  bool pairs_rows = false;
  /// Recurrent heads that share a key lie apart.
  bool tiles_heads = false;
  bool keeps_gate_fused = false;
  std::string_view mlp_norm = "ffn_norm";
  std::string_view final_norm = "output_norm";
  /// Vectors that stand for part of the config, by name.
  std::vector<std::pair<std::string, std::vector<float>>> vectors = {};
};

/// Adds the fields that describe a model that is not from GGUF. Refuses a family that llama.cpp lacks.
Conventions describe_architecture(const ModelSource& source, const DecoderConfig& config, Metadata& metadata);

/// Refuses a model that would not be the same once it is read back, and names what differs.
void require_same_model(const ModelSource& source, const DecoderConfig& original,
                        const DecoderConfig& read_back);

}  // namespace zubda::gguf
