#pragma once

#include "engine/engine.h"
#include "support/random_weights.h"
#include "support/scratch_folder.h"

namespace zubda::testing {

/// An engine with a runtime to itself.
struct LoneEngine : private Runtime, public Engine {
  LoneEngine(const Path& folder, const RuntimeOptions& limits, const EngineOptions& options = {})
      : LoneEngine(folder, config_of(folder), limits, options) {}
  LoneEngine(const Path& folder, const DecoderConfig& config, const RuntimeOptions& limits,
             const EngineOptions& options = {})
      : Runtime(limits), Engine(*this, ModelTensors::open(folder), config, options) {}

  static DecoderConfig config_of(const Path& folder) { return DecoderConfig::load(*open_source(folder)); }
};

struct ModelShape {
  size_t hidden = 72;
  size_t mlp = 100;
  size_t layers = 2;
  size_t heads = 6;
  size_t kv_heads = 2;
  size_t experts = 0;
  float deviation = 0.4F;
  size_t later_kv_heads = kv_heads;  ///< Of the layers after the first.
  bool has_twin_layers = false;  ///< All have the same weights, but the first one's attention adds nothing.
};

/// A random model with Llama's tensors or Mixtral's, in a scratch folder.
class TinyModel {
 public:
  static constexpr size_t kVocabulary = 101;

  explicit TinyModel(const std::string& family = R"("model_type": "llama", "max_position_embeddings": 400)",
                     ModelShape shape = {})
      : deviation_(shape.deviation), has_twin_layers_(shape.has_twin_layers) {
    folder_.write(
        "config.json",
        fmt::format(R"({{{}, "vocab_size": {}, "hidden_size": {}, "intermediate_size": {},
        "num_hidden_layers": {}, "num_attention_heads": {}, "num_key_value_heads": {}, "tie_word_embeddings": true}})",
                    family, kVocabulary, shape.hidden, shape.mlp, shape.layers, shape.heads, shape.kv_heads));
    add("embed_tokens", {kVocabulary, shape.hidden});
    add("norm", {shape.hidden});
    for (size_t layer = 0; layer < shape.layers; ++layer) add_layer(fmt::format("layers.{}.", layer), shape);
    const std::string header = Json(header_).dump();
    const uint64_t length = header.size();
    data_.insert(0, std::string(reinterpret_cast<const char*>(&length), sizeof length) + header);
    folder_.write("model.safetensors", std::exchange(data_, {}));
  }

  const Path& path() const { return folder_.path(); }

  static std::vector<TokenId> tokens(size_t count, uint32_t seed) {
    std::vector<TokenId> ids(count);
    std::mt19937 random(seed);
    for (TokenId& id : ids) id = static_cast<TokenId>(random() % kVocabulary);
    return ids;
  }

 private:
  void add_layer(const std::string& layer, const ModelShape& shape) {
    const size_t hidden = shape.hidden;
    for (const char* name : {"input_layernorm", "post_attention_layernorm"}) add(layer + name, {hidden});
    for (const char* name : {"self_attn.q_proj", "self_attn.o_proj"}) add(layer + name, {hidden, hidden});
    for (const char* name : {"self_attn.k_proj", "self_attn.v_proj"})
      add(layer + name,
          {hidden / shape.heads * (layer == "layers.0." ? shape.kv_heads : shape.later_kv_heads), hidden});
    if (shape.experts == 0) {
      for (const char* name : {"mlp.gate_proj", "mlp.up_proj"}) add(layer + name, {shape.mlp, hidden});
      return add(layer + "mlp.down_proj", {hidden, shape.mlp});
    }
    add(layer + "block_sparse_moe.gate", {shape.experts, hidden});
    for (size_t number = 0; number < shape.experts; ++number) {
      const std::string expert = fmt::format("{}block_sparse_moe.experts.{}.", layer, number);
      for (const char* name : {"w1", "w3"}) add(expert + name, {shape.mlp, hidden});
      add(expert + "w2", {hidden, shape.mlp});
    }
  }

  void add(const std::string& name, const std::vector<size_t>& shape) {
    constexpr size_t kMostDistinct = 1'000'003;
    const size_t count = shape.size() == 1 ? shape[0] : shape[0] * shape[1];
    const size_t seed = has_twin_layers_ ? name.size() : header_.size();
    std::vector<uint16_t> bits = normal_bf16(std::min(count, kMostDistinct), seed, deviation_);
    if (has_twin_layers_ && name == "layers.0.self_attn.o_proj") std::ranges::fill(bits, 0);
    const size_t begin = data_.size();
    for (size_t done = 0; done < count; done += bits.size())
      data_.append(reinterpret_cast<const char*>(bits.data()), 2 * std::min(bits.size(), count - done));
    header_.emplace_back("model." + name + ".weight",
                         Json::Object{{"dtype", "BF16"},
                                      {"shape", Json::Array(shape.begin(), shape.end())},
                                      {"data_offsets", Json::Array{begin, data_.size()}}});
  }

  float deviation_;
  bool has_twin_layers_;
  ScratchFolder folder_;
  Json::Object header_;
  std::string data_;
};

}  // namespace zubda::testing
