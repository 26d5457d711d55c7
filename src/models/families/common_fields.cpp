#include "models/families/common_fields.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace zubda {
namespace {

TensorNames llama_names() {
  TensorNames names;
  names.bodies = {"model.", ""};
  names.heads = {"lm_head"};
  names.embedding = "embed_tokens";
  names.final_norm = "norm";
  names.layers = "layers.";
  names.attention_norm = "input_layernorm";
  names.query = "self_attn.q_proj";
  names.key = "self_attn.k_proj";
  names.value = "self_attn.v_proj";
  names.attention_out = "self_attn.o_proj";
  names.mlp_norm = "post_attention_layernorm";
  names.mlp = "mlp.";
  names.gate = "gate_proj";
  names.up = "up_proj";
  names.down = "down_proj";
  names.ignored = {"rotary_emb.inv_freq"};
  return names;
}

void read_heads(const JsonField& config, const Defaults& defaults, DecoderConfig& model) {
  model.query_heads = config["num_attention_heads"].integer_or(defaults.query_heads, 1, kMaxHeads);
  const JsonField kv_heads = config["num_key_value_heads"];
  model.kv_heads = kv_heads.integer_or(
      defaults.kv_heads == 0 || kv_heads.is_null() ? model.query_heads : defaults.kv_heads, 1, kMaxHeads);
  if (model.query_heads % model.kv_heads != 0) kv_heads.refuse("must divide num_attention_heads");
  model.head_dim = config["head_dim"].integer_or(
      defaults.head_dim != 0 ? defaults.head_dim : model.hidden / model.query_heads, 2, kMaxHeadWidth);
  if (model.head_dim == 0 || model.head_dim % 2 != 0 || model.head_dim > kMaxHeadWidth) {
    config["head_dim"].refuse(
        fmt::format("(by default hidden_size / num_attention_heads) is {}, but must be even and from 2 to {}",
                    model.head_dim, kMaxHeadWidth));
  }
}

}  // namespace

DecoderConfig read_common_fields(const JsonField& config, const Defaults& defaults) {
  DecoderConfig model;
  model.vocabulary = config["vocab_size"].integer_or(defaults.vocabulary, 1, kMaxVocabulary);
  model.hidden = config["hidden_size"].integer_or(defaults.hidden, 1, kMaxWidth);
  model.mlp_width = config["intermediate_size"].integer_or(defaults.mlp_width, 1, kMaxWidth);
  model.max_positions = std::min(
      config["max_position_embeddings"].integer_or(defaults.max_positions, 1, INT64_MAX), kMaxPositions);
  model.tied_head = config["tie_word_embeddings"].boolean_or(defaults.tied_head);
  model.norm_epsilon = read_epsilon(config["rms_norm_eps"], defaults.norm_epsilon);
  model.activation = read_activation(config["hidden_act"], "silu");
  read_heads(config, defaults, model);
  model.layers.assign(config["num_hidden_layers"].integer_or(defaults.layers, 1, kMaxLayers),
                      {.attention_scale = inverse_root(model.head_dim)});
  if (defaults.rope_theta != 0) {
    RopeSettings rope(config);
    rope.default_theta = defaults.rope_theta;
    model.ropes.emplace_back(rope, model.head_dim, model.max_positions);
  }
  model.names = llama_names();
  return model;
}

void read_attention_bias(const JsonField& config, DecoderConfig& model) {
  model.attention_bias = model.attention_out_bias = config["attention_bias"].boolean_or(false);
}

size_t read_window(const JsonField& config, size_t if_missing) {
  const JsonField window = config["sliding_window"];
  return window.is_null() ? 0 : window.integer_or(if_missing, 1, INT32_MAX);
}

void place_windows(const JsonField& config, size_t window, FunctionRef<bool(size_t layer)> slides,
                   DecoderConfig& model) {
  const JsonField listed = config["layer_types"];
  const std::vector<JsonField> types = listed.present() ? listed.items() : std::vector<JsonField>();
  if (listed.present() && types.size() != model.layers.size())
    listed.refuse("must have one entry for each of num_hidden_layers");
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    if (types.empty()) {
      model.layers[layer].window = slides(layer) ? window : 0;
    } else if (types[layer].string() == "sliding_attention") {
      if (window == 0) types[layer].refuse("is sliding_attention, but no sliding_window is in use");
      model.layers[layer].window = window;
    } else if (types[layer].string() != "full_attention") {
      types[layer].refuse(fmt::format("is {}; the layer types are full_attention and sliding_attention",
                                      quote(types[layer].string())));
    }
  }
}

void slide_all_layers(size_t window, DecoderConfig& model) {
  for (LayerConfig& layer : model.layers) layer.window = window;
}

void read_experts(const JsonField& config, int64_t default_count, int64_t default_chosen,
                  DecoderConfig& model) {
  const JsonField count =
      config["num_local_experts"].or_else(config["num_experts"]).or_else(config["n_routed_experts"]);
  model.routing.experts = count.integer_or(default_count, 1, kMaxExperts);
  model.routing.experts_per_token = config["num_experts_per_tok"].integer_or(default_chosen, 1, kMaxExperts);
  if (model.routing.experts_per_token > model.routing.experts)
    config["num_experts_per_tok"].refuse(
        fmt::format("must not be above the {} experts", model.routing.experts));
  model.expert_width = model.mlp_width;
  for (LayerConfig& layer : model.layers) layer.blocks = {attention_block, experts_block};
  model.names.routers = {"mlp.gate"};
  model.names.experts = {
      {"mlp.experts.{}.gate_proj.weight", "mlp.experts.{}.up_proj.weight", "mlp.experts.{}.down_proj.weight"},
      {"mlp.experts.gate_up_proj", "", "mlp.experts.down_proj"}};
}

Activation read_activation(const JsonField& field, std::string_view fallback) {
  constexpr std::pair<std::string_view, Activation> kNames[] = {
      {"silu", Activation::kSilu},          {"swish", Activation::kSilu},
      {"gelu", Activation::kGelu},          {"gelu_new", Activation::kGeluTanh},
      {"gelu_fast", Activation::kGeluTanh}, {"gelu_pytorch_tanh", Activation::kGeluTanh},
      {"relu", Activation::kRelu}};
  const std::string wanted = field.string_or(fallback);
  std::string known;
  for (const auto& [name, activation] : kNames) {
    if (name == wanted) return activation;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", name);
  }
  field.refuse(fmt::format("is {}, which is not supported; supported: {}", quote(wanted), known));
}

float read_epsilon(const JsonField& field, double fallback) {
  const double epsilon = field.number_or(fallback);
  if (!(epsilon >= 0 && epsilon <= 1)) field.refuse("must be from 0 to 1");
  return static_cast<float>(epsilon);
}

float read_scale(const JsonField& field, double fallback) {
  const double scale = field.number_or(fallback);
  if (!(scale > 1e-30 && scale < 1e30)) field.refuse("must be above zero");
  return static_cast<float>(scale);
}

float inverse_root(double value) { return static_cast<float>(1 / std::sqrt(value)); }

void refuse_if_set(const JsonField& field) {
  if (field.present() && (!field.is<bool>() || field.boolean()))
    field.refuse("is set, which is not implemented and would change the result");
}

}  // namespace zubda
