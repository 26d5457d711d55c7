#include "base/error.h"
#include "models/families/families.h"

namespace zubda {
namespace {

/// GGUF has one name for each part, whatever the family.
constexpr std::pair<std::string_view TensorNames::*, std::string_view> kGgufNames[] = {
    {&TensorNames::embedding, "token_embd"},
    {&TensorNames::positions, "position_embd"},
    {&TensorNames::final_norm, "output_norm"},
    {&TensorNames::layers, "blk."},
    {&TensorNames::attention_norm, "attn_norm"},
    {&TensorNames::query, "attn_q"},
    {&TensorNames::key, "attn_k"},
    {&TensorNames::value, "attn_v"},
    {&TensorNames::query_norm, "attn_q_norm"},
    {&TensorNames::key_norm, "attn_k_norm"},
    {&TensorNames::attention_out, "attn_output"},
    {&TensorNames::attention_out_norm, "post_attention_norm"},
    {&TensorNames::query_down, "attn_q_a"},
    {&TensorNames::query_latent_norm, "attn_q_a_norm"},
    {&TensorNames::latent_down, "attn_kv_a_mqa"},
    {&TensorNames::latent_norm, "attn_kv_a_norm"},
    {&TensorNames::latent_up, "attn_kv_b"},
    {&TensorNames::mlp_norm, "ffn_norm"},
    {&TensorNames::mlp, "ffn_"},
    {&TensorNames::gate, "gate"},
    {&TensorNames::up, "up"},
    {&TensorNames::gate_up, "up"},
    {&TensorNames::down, "down"},
    {&TensorNames::mlp_out_norm, "post_ffw_norm"},
    {&TensorNames::choice_bias, "exp_probs_b.bias"},
    {&TensorNames::shared_experts, "ffn_{}_shexp"},
};

void respell_for_gguf(TensorNames& names) {
  for (const auto& [part, name] : kGgufNames) {
    if (!(names.*part).empty()) names.*part = name;
  }
  names.bodies = {""};
  names.heads = {"output"};
  names.query_key_value = "attn_qkv";  // The converter can fuse them for any family.
  names.routers = {"ffn_gate_inp"};
  names.experts = {{"ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"},
                   {"ffn_gate_up_exps.weight", "", "ffn_down_exps.weight"},
                   {"ffn_gate.{}.weight", "ffn_up.{}.weight", "ffn_down.{}.weight"}};
  names.transposed = false;
  // The first two have become part of the config. The rest say how a GPU may round activations.
  names.ignored = {"rope_freqs.", "rope_factors_", ".input_scale", ".k_scale", ".v_scale"};
}

void adopt_gguf_latent(const JsonField& config, bool is_split, DecoderConfig& model) {
  TensorNames& names = model.names;
  if (model.latent && model.latent->query_rank != 0) names.query = "attn_q_b";
  // Some files hold the expansion in both forms.
  if (is_split) {
    names.key_up = "attn_k_b";
    names.value_up = "attn_v_b";
    names.ignored.emplace_back("attn_kv_b.");
  } else {
    names.ignored.insert(names.ignored.end(), {"attn_k_b.", "attn_v_b."});
  }
  for (size_t extra = config["num_nextn_predict_layers"].integer_or(0, 0, kMaxLayers); extra-- > 0;)
    names.ignored.push_back(fmt::format("blk.{}.", model.layers.size() + extra));
}

}  // namespace

void adopt_gguf_layout(const JsonField& config, const JsonField& layout, DecoderConfig& model) {
  respell_for_gguf(model.names);
  if (model.norm == NormKind::kRmsAroundOne) model.norm = NormKind::kRms;  // The converter has added the one.
  model.interleaved_rope = layout["interleaved_rope"].boolean_or(model.interleaved_rope);
  model.attention_bias = layout["attention_bias"].boolean();
  model.attention_out_bias = layout["attention_out_bias"].boolean();
  model.mlp_bias = layout["mlp_bias"].boolean();
  if (const JsonField factors = layout["rope_freqs"]; factors.present()) {
    for (Rope& rope : model.ropes) rope.slow_down(factors);
  }
  if (model.latent) adopt_gguf_latent(config, layout["split_latent"].boolean(), model);
}

}  // namespace zubda
