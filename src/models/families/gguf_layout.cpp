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
    {&TensorNames::shared_gate, "ffn_gate_inp_shexp"},
    {&TensorNames::experts_in, "ffn_latent_down"},
    {&TensorNames::experts_out, "ffn_latent_up"},
    {&TensorNames::router_gain, "ffn_gate_inp.scale"},
    {&TensorNames::expert_scales, "ffn_down_exps.scale"},
    {&TensorNames::experts_norm, "pre_ffw_norm_2"},
    {&TensorNames::experts_out_norm, "post_ffw_norm_2"},
    {&TensorNames::shared_out_norm, "post_ffw_norm_1"},
    {&TensorNames::sinks, "attn_sinks.weight"},
    {&TensorNames::index_query, "indexer.attn_q_b"},
    {&TensorNames::index_key, "indexer.attn_k"},
    {&TensorNames::index_query_norm, "indexer.q_norm"},
    {&TensorNames::index_key_norm, "indexer.k_norm"},
    {&TensorNames::index_weights, "indexer.proj"},
    {&TensorNames::delta_in, "attn_qkv"},
    {&TensorNames::delta_gate, "attn_gate"},
    {&TensorNames::delta_in_gate_by_head, "ssm_in"},
    {&TensorNames::strengths, "ssm_beta"},
    {&TensorNames::steps, "ssm_alpha"},
    {&TensorNames::strengths_steps_by_head, "ssm_ba"},
    {&TensorNames::mamba_in, "ssm_in"},
    {&TensorNames::convolution, "ssm_conv1d"},
    {&TensorNames::rates, "ssm_a"},
    {&TensorNames::step_bias, "ssm_dt.bias"},
    {&TensorNames::skips, "ssm_d"},
    {&TensorNames::recurrent_norm, "ssm_norm"},
    {&TensorNames::recurrent_out, "ssm_out"},
    {&TensorNames::short_in, "shortconv.in_proj"},
    {&TensorNames::short_convolution, "shortconv.conv"},
    {&TensorNames::short_out, "shortconv.out_proj"},
    {&TensorNames::layer_table, "per_layer_token_embd"},
    {&TensorNames::layer_projection, "per_layer_model_proj"},
    {&TensorNames::layer_projection_norm, "per_layer_proj_norm"},
    {&TensorNames::layer_input_gate, "inp_gate"},
    {&TensorNames::layer_input_out, "proj"},
    {&TensorNames::layer_input_norm, "post_norm"},
    {&TensorNames::layer_scale, "layer_output_scale.weight"},
    {&TensorNames::attention_streams, "hc_attn_"},
    {&TensorNames::mlp_streams, "hc_ffn_"},
    {&TensorNames::final_streams, "output_hc_"},
    {&TensorNames::streams_norm, "norm"},
    {&TensorNames::streams_down, "down"},
    {&TensorNames::streams_shares, "inject"},
    {&TensorNames::streams_up, "up"},
    {&TensorNames::ngram_table, "per_layer_token_embd"},
    {&TensorNames::ngram_key, "ple_key"},
    {&TensorNames::ngram_value, "ple_value"},
    {&TensorNames::ngram_key_norm, "ple_norm_key"},
    {&TensorNames::ngram_query_norm, "ple_norm_query"},
    {&TensorNames::ngram_convolution_norm, "ple_norm_conv"},
    {&TensorNames::ngram_convolution, "ple_conv1d"},
};

/// Where an architecture departs from those, the layout lists the name that it uses.
constexpr std::pair<std::string_view TensorNames::*, std::string_view> kOtherGgufNames[] = {
    {&TensorNames::mlp_norm, "post_attention_norm"}, {&TensorNames::mlp_norm, "attn_norm"},
    {&TensorNames::final_norm, "token_embd_norm"},   {&TensorNames::shared_experts, "ffn_"},
    {&TensorNames::index_query, "indexer.q_proj"},   {&TensorNames::index_key, "indexer.k_proj"},
};

std::vector<ExpertNames> gguf_experts(const ExpertNames& original) {
  if (original.gate.empty()) return {{"", "ffn_up_exps.weight", "ffn_down_exps.weight"}};
  if (original.paired)
    return {{"ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight", "ffn_gate_exps.bias",
             "ffn_up_exps.bias", "ffn_down_exps.bias"}};
  return {{"ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"},
          {"ffn_gate_up_exps.weight", "", "ffn_down_exps.weight"},
          {"ffn_gate.{}.weight", "ffn_up.{}.weight", "ffn_down.{}.weight"}};
}

void respell_for_gguf(TensorNames& names) {
  for (const auto& [part, name] : kGgufNames) {
    if (!(names.*part).empty()) names.*part = name;
  }
  names.bodies = {""};
  names.heads = {"output"};
  names.query_key_value = "attn_qkv";  // The converter can fuse them for any family.
  names.delta_in_gate = "attn_qkv_gate";
  names.strengths_steps = "ssm_beta_alpha";
  names.streams_down_shares = "down_inject";
  names.routers = {"ffn_gate_inp"};
  if (!names.experts.empty()) names.experts = gguf_experts(names.experts[0]);
  names.transposed = false;
  // The first two have become part of the config. The rest say how a GPU may round activations.
  names.ignored.insert(names.ignored.end(),
                       {"rope_freqs.", "rope_factors_", ".input_scale", ".k_scale", ".v_scale"});
}

void adopt_gguf_latent(bool is_split, DecoderConfig& model) {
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
}

/// The converter makes it one layer beyond the last.
PredictorConfig gguf_predictor(const PredictorConfig& original, const DecoderConfig& model) {
  PredictorConfig predictor = {.layers = {original.layers[0]},
                               .first_layer = model.layers.size(),
                               .stem = fmt::format("blk.{}.nextn.", model.layers.size()),
                               .final_norm = model.streams == 0 ? "shared_head_norm" : "",
                               .final_streams = "hc_head_"};
  if (original.layers.size() == 2) {
    predictor.layers[0].blocks.push_back(original.layers[1].blocks[0]);
    predictor.mlp_norm = "post_attention_norm";
  }
  return predictor;
}

}  // namespace

TensorNames gguf_names_of(const DecoderConfig& model) {
  DecoderConfig converted = model;
  respell_for_gguf(converted.names);
  if (model.latent) adopt_gguf_latent(false, converted);
  return converted.names;
}

std::map<std::string_view, std::string_view> gguf_renaming(const DecoderConfig& model) {
  const TensorNames converted = gguf_names_of(model);
  std::map<std::string_view, std::string_view> renaming = {
      {model.names.query_key_value, converted.query_key_value}};
  for (const auto& entry : kGgufNames) renaming.emplace(model.names.*entry.first, converted.*entry.first);
  return renaming;
}

void adopt_gguf_layout(const JsonField& config, const JsonField& layout, DecoderConfig& model) {
  model.original_names = model.names;
  respell_for_gguf(model.names);
  for (const JsonField& listed : layout["names"].one_or_many()) {
    for (const auto& [part, name] : kOtherGgufNames) {
      if (listed.string() == name) model.names.*part = name;
    }
  }
  for (size_t extra = config["num_nextn_predict_layers"].integer_or(0, 0, kMaxLayers); extra-- > 0;)
    model.names.ignored.push_back(fmt::format("blk.{}.", model.layers.size() + extra));
  if (model.predictor) model.predictor = gguf_predictor(*model.predictor, model);
  model.recurrent.rates_are_logs = false;
  model.recurrent.recurrence.tiled = layout["tiled_heads"].boolean_or(false);
  for (size_t part = 0; part < model.ngrams.hash.size() && layout["ngram_hash"].present(); ++part) {
    const JsonField numbers = layout["ngram_hash"].items()[part];
    if (numbers.array().size() != (part == 0 ? model.ngrams.longest : model.ngrams.heads()))
      numbers.refuse("does not fit the number of the n-grams' heads; convert the model again");
    for (const JsonField& number : numbers.items())
      model.ngrams.hash[part].push_back(number.integer(0, INT64_MAX));
  }
  if (model.norm == NormKind::kRmsAroundOne) model.norm = NormKind::kRms;  // The converter has added the one.
  model.interleaved_rope = layout["interleaved_rope"].boolean_or(model.interleaved_rope);
  model.attention_bias = layout["attention_bias"].boolean();
  model.attention_out_bias = layout["attention_out_bias"].boolean();
  model.mlp_bias = layout["mlp_bias"].boolean();
  if (const JsonField factors = layout["rope_freqs"]; factors.present()) {
    for (Rope& rope : model.ropes) rope.slow_down(factors);
  }
  if (model.latent) adopt_gguf_latent(layout["split_latent"].boolean(), model);
}

}  // namespace zubda
