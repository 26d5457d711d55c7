#include <algorithm>

#include "base/error.h"
#include "models/families/families.h"

namespace zubda {

DecoderConfig read_llama(const JsonField& config) {
  DecoderConfig model;
  model.vocabulary = config["vocab_size"].integer_or(32000, 1, kMaxVocabulary);
  model.hidden = config["hidden_size"].integer_or(4096, 1, kMaxWidth);
  model.mlp_width = config["intermediate_size"].integer_or(11008, 1, kMaxWidth);
  model.layers = config["num_hidden_layers"].integer_or(32, 1, kMaxLayers);
  model.max_positions =
      std::min(config["max_position_embeddings"].integer_or(2048, 1, INT64_MAX), kMaxPositions);
  model.tied_head = config["tie_word_embeddings"].boolean_or(false);
  model.attention_bias = config["attention_bias"].boolean_or(false);
  model.mlp_bias = config["mlp_bias"].boolean_or(false);

  const double epsilon = config["rms_norm_eps"].number_or(1e-6);
  if (!(epsilon >= 0 && epsilon <= 1)) config["rms_norm_eps"].refuse("must be from 0 to 1");
  model.norm_epsilon = static_cast<float>(epsilon);
  if (const std::string activation = config["hidden_act"].string_or("silu");
      activation != "silu" && activation != "swish") {
    config["hidden_act"].refuse(fmt::format("is {}, but only silu is supported", quote(activation)));
  }

  model.query_heads = config["num_attention_heads"].integer_or(32, 1, kMaxHeads);
  model.kv_heads = config["num_key_value_heads"].integer_or(model.query_heads, 1, kMaxHeads);
  if (model.query_heads % model.kv_heads != 0)
    config["num_key_value_heads"].refuse("must divide num_attention_heads");
  model.head_width = config["head_dim"].integer_or(model.hidden / model.query_heads, 2, kMaxHeadWidth);
  if (model.head_width == 0 || model.head_width % 2 != 0 || model.head_width > kMaxHeadWidth) {
    config["head_dim"].refuse(
        fmt::format("(by default hidden_size / num_attention_heads) is {}, but must be even and from 2 to {}",
                    model.head_width, kMaxHeadWidth));
  }
  model.rope = Rope(config, model.head_width, model.max_positions);

  model.names = {
      .body = "model.",
      .embedding = "embed_tokens",
      .final_norm = "norm",
      .head = "lm_head",
      .layers = "layers.",
      .attention_norm = "input_layernorm",
      .query = "self_attn.q_proj",
      .key = "self_attn.k_proj",
      .value = "self_attn.v_proj",
      .attention_out = "self_attn.o_proj",
      .mlp_norm = "post_attention_layernorm",
      .gate = "mlp.gate_proj",
      .up = "mlp.up_proj",
      .down = "mlp.down_proj",
      .ignored = {"rotary_emb.inv_freq"},
  };
  return model;
}

}  // namespace zubda
