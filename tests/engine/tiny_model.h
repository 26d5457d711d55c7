#pragma once

#include "engine/engine.h"
#include "support/random_weights.h"
#include "support/scratch_folder.h"

namespace zubda::testing {

/// A random model with Llama's tensors, in a scratch folder.
class TinyModel {
 public:
  static constexpr size_t kVocabulary = 101;

  explicit TinyModel(const std::string& family = R"("model_type": "llama", "max_position_embeddings": 400)") {
    folder_.write("config.json", "{" + family + R"(, "vocab_size": 101, "hidden_size": 72,
        "intermediate_size": 100, "num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2,
        "tie_word_embeddings": true})");
    add("embed_tokens", {kVocabulary, 72});
    add("norm", {72});
    for (const std::string layer : {"layers.0.", "layers.1."}) {
      for (const char* name : {"input_layernorm", "post_attention_layernorm"}) add(layer + name, {72});
      for (const char* name : {"self_attn.q_proj", "self_attn.o_proj"}) add(layer + name, {72, 72});
      for (const char* name : {"self_attn.k_proj", "self_attn.v_proj"}) add(layer + name, {24, 72});
      for (const char* name : {"mlp.gate_proj", "mlp.up_proj"}) add(layer + name, {100, 72});
      add(layer + "mlp.down_proj", {72, 100});
    }
    const std::string header = Json(header_).dump();
    const uint64_t length = header.size();
    folder_.write("model.safetensors",
                  std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data_);
  }

  const Path& path() const { return folder_.path(); }

  static std::vector<TokenId> tokens(size_t count, uint32_t seed) {
    std::vector<TokenId> ids(count);
    std::mt19937 random(seed);
    for (TokenId& id : ids) id = static_cast<TokenId>(random() % kVocabulary);
    return ids;
  }

 private:
  void add(const std::string& name, const std::vector<size_t>& shape) {
    const std::vector<uint16_t> bits =
        normal_bf16(shape.size() == 1 ? shape[0] : shape[0] * shape[1], header_.size(), 0.4F);
    const size_t begin = data_.size();
    data_.append(reinterpret_cast<const char*>(bits.data()), 2 * bits.size());
    header_.emplace_back("model." + name + ".weight",
                         Json::Object{{"dtype", "BF16"},
                                      {"shape", Json::Array(shape.begin(), shape.end())},
                                      {"data_offsets", Json::Array{begin, data_.size()}}});
  }

  ScratchFolder folder_;
  Json::Object header_;
  std::string data_;
};

}  // namespace zubda::testing
