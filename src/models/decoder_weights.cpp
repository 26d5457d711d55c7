#include "models/decoder_weights.h"

#include "base/error.h"

namespace zubda {

DecoderWeights::DecoderWeights(const DecoderConfig& config, WeightLoader& loader) {
  const TensorNames& names = config.names;
  const std::string_view body = loader.has(fmt::format("{}.weight", names.embedding)) ? "" : names.body;
  const auto norm = [&](std::string_view prefix, std::string_view name) {
    return RmsNorm{loader.vector(fmt::format("{}{}.weight", prefix, name), config.hidden),
                   config.norm_epsilon};
  };

  // Of two tied tensors, a checkpoint may hold either or both. If both differ, transformers unties them.
  std::string embedding_name = fmt::format("{}{}.weight", body, names.embedding);
  const std::string head_name = fmt::format("{}.weight", names.head);
  if (config.tied_head && !loader.has(embedding_name) && loader.has(head_name)) embedding_name = head_name;
  const bool tied = config.tied_head && (embedding_name == head_name || !loader.has(head_name) ||
                                         loader.skip_if_copy(head_name, embedding_name));
  embedding = loader.matrix(embedding_name, config.vocabulary, config.hidden);

  const size_t query_width = config.query_heads * config.head_width;
  const size_t kv_width = config.kv_heads * config.head_width;
  for (size_t index = 0; index < config.layers; ++index) {
    const std::string prefix = fmt::format("{}{}{}.", body, names.layers, index);
    const auto linear = [&](std::string_view name, size_t rows, size_t columns, bool bias) {
      return Linear{loader.matrix(fmt::format("{}{}.weight", prefix, name), rows, columns),
                    bias ? loader.vector(fmt::format("{}{}.bias", prefix, name), rows) : Buffer()};
    };
    layers.push_back({
        .attention_norm = norm(prefix, names.attention_norm),
        .query = linear(names.query, query_width, config.hidden, config.attention_bias),
        .key = linear(names.key, kv_width, config.hidden, config.attention_bias),
        .value = linear(names.value, kv_width, config.hidden, config.attention_bias),
        .attention_out = linear(names.attention_out, config.hidden, query_width, config.attention_bias),
        .mlp_norm = norm(prefix, names.mlp_norm),
        .gate = linear(names.gate, config.mlp_width, config.hidden, config.mlp_bias),
        .up = linear(names.up, config.mlp_width, config.hidden, config.mlp_bias),
        .down = linear(names.down, config.hidden, config.mlp_width, config.mlp_bias),
    });
  }
  final_norm = norm(body, names.final_norm);
  head.matrix = tied ? embedding : loader.matrix(head_name, config.vocabulary, config.hidden);
  loader.refuse_unused(names.ignored);
}

}  // namespace zubda
