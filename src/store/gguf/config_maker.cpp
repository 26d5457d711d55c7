#include "store/gguf/config_maker.h"

#include <cmath>

namespace zubda::gguf {

ConfigMaker::ConfigMaker(std::span<const Header* const> parts, std::string_view architecture,
                         ReadVector read_vector)
    : settings(*parts[0], architecture), header_(*parts[0]), read_vector_(read_vector) {
  for (const Header* part : parts) {
    for (const TensorInfo& tensor : part->tensors) tensors_.emplace(tensor.name, &tensor);
  }
  refuse_other_models();
  read_sizes();
}

Json ConfigMaker::finish() {
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping", "attention.max_alibi_bias",
                          "attention.clamp_kqv", "attention.temperature_scale"}) {
    if (!settings.was_read(key)) settings.require(key, {0});
  }
  // These concern pictures, or give the sizes of tensors that are refused if they are there.
  settings.refuse_unread({"vision.", "deepstack_mapping", "ssm.", "vocab_size", "tensor_data_layout",
                          "rope.scaling.finetuned", "expert_shared_feed_forward_length",
                          "expert_feed_forward_length", "attention.temperature_length"});
  set_layout("attention_bias", has_bias("attn_q") || has_bias("attn_qkv"));
  set_layout("attention_out_bias", has_bias("attn_output"));
  set_layout("mlp_bias", has_bias("ffn_up") || has_bias("ffn_up_shexp"));
  set(kLayoutKey, std::move(layout_));
  return std::move(config_);
}

bool ConfigMaker::has_in_layer(int64_t layer, std::string_view tensor) const {
  return has(fmt::format("blk.{}.{}", layer, tensor));
}

bool ConfigMaker::has_in_any_layer(std::string_view tensor) const {
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (has_in_layer(layer, tensor)) return true;
  }
  return false;
}

void ConfigMaker::set_layers(std::string_view key, FunctionRef<bool(int64_t layer)> holds, const Json& yes,
                             const Json& no) {
  Json::Array list;
  while (std::ssize(list) < layers) list.push_back(holds(std::ssize(list)) ? yes : no);
  set(key, std::move(list));
}

std::vector<double> ConfigMaker::by_layer(std::string_view key) {
  const Field field = settings[key];
  if (!field.is_array()) return std::vector(layers, settings.number_or(key, 0));
  if (std::cmp_less(field.size(), layers)) field.refuse("must have one entry for each layer");
  std::vector<double> numbers = field.numbers();
  numbers.resize(layers);
  return numbers;
}

int64_t ConfigMaker::first_size_or(std::string_view key, int64_t fallback, bool may_differ) {
  double first = 0;
  for (const double size : by_layer(key)) {
    if (!(size >= 0 && size <= UINT32_MAX)) settings[key].refuse("must hold sizes");
    if (first == 0) first = size;
    if (size != 0 && size != first && !may_differ)
      refuse_setting(settings[key], "not the same for all layers");
  }
  return first != 0 ? static_cast<int64_t>(first) : fallback;
}

bool ConfigMaker::has_bias(std::string_view matrix) const {
  int64_t layer = 0;
  while (layer < layers && !has_in_layer(layer, fmt::format("{}.weight", matrix))) ++layer;
  return has_in_layer(layer, fmt::format("{}.bias", matrix));
}

void ConfigMaker::set(std::string_view key, Json value) {
  std::erase_if(config_, [&](const Json::Member& member) { return member.first == key; });
  config_.emplace_back(key, std::move(value));
}

double ConfigMaker::nonzero_or(std::string_view key, double fallback) {
  const double value = settings.number_or(key, 0);
  return value != 0 ? value : fallback;
}

void ConfigMaker::refuse_other_models() {
  if (tensors_.empty())
    fail("{} holds a vocabulary and no weights; give the model's own file", header_.source());
  if (settings.number_or("pooling_type", 0) > 0 || settings.number_or("attention.causal", 1) == 0)
    fail("{} is an embedding model or a reranker, which Zubda does not run from GGUF; give a chat model",
         header_.source());
  Settings(header_, "prism").refuse_unread({});  // Weights that were rotated before they were rounded.
}

void ConfigMaker::read_sizes() {
  const auto embedding = tensors_.find("token_embd.weight");
  if (embedding == tensors_.end() || embedding->second->shape.size() != 2)
    fail("{} has no matrix 'token_embd.weight'; give a whole model's file", header_.source());
  set("vocab_size", embedding->second->shape[0]);
  set("hidden_size", hidden = settings.size("embedding_length"));
  // No tensor could belong to a layer beyond the count of all tensors.
  const int64_t predictors = settings.size_or("nextn_predict_layers", 0, 0);
  layers = settings.size("block_count") - predictors;
  if (layers < 1 || std::cmp_greater(layers, kMaxTensors))
    settings["block_count"].refuse(
        fmt::format("must be from 1 to {}, without the layers that predict", kMaxTensors));
  set("num_hidden_layers", layers);
  set("num_nextn_predict_layers", predictors);
  set("intermediate_size", first_size_or("feed_forward_length", 1, /*may_differ=*/true));
  set("num_attention_heads", heads = settings.size("attention.head_count"));
  set("max_position_embeddings", settings.size("context_length"));
  set("tie_word_embeddings", true);  // A head that is there and differs is used all the same.
}

int64_t ConfigMaker::read_heads() {
  set("num_key_value_heads", first_size_or("attention.head_count_kv", heads));
  set("head_dim", head_dim = settings.size_or("attention.key_length", hidden / heads));
  settings.require("attention.value_length", {static_cast<double>(head_dim)});
  return head_dim;
}

void ConfigMaker::read_usual_body() {
  settings.require("rope.dimension_count", {static_cast<double>(read_heads())});
  read_norm_and_rope();
}

void ConfigMaker::read_partly_turned_body() {
  // Half a value more, since the families round down.
  const int64_t turned = settings.size_or("rope.dimension_count", read_heads());
  set("partial_rotary_factor",
      turned == head_dim ? 1 : (static_cast<double>(turned) + 0.5) / static_cast<double>(head_dim));
  read_norm_and_rope();
}

std::vector<float> ConfigMaker::values(std::string_view name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) fail("{} has no tensor {}; convert it again", header_.source(), quote(name));
  constexpr uint64_t kMostFactors = 4096;
  const TensorInfo& tensor = *found->second;
  if (tensor.dtype != DType::kF32 || tensor.elements() > kMostFactors)
    fail("{}: tensor {} must be a short vector of F32; convert it again", header_.source(), quote(name));
  return read_vector_(tensor);
}

Json ConfigMaker::factors(std::string_view name) const {
  const std::vector<float> read = values(name);
  return Json::Array(read.begin(), read.end());
}

Json::Object ConfigMaker::read_yarn(double factor) {
  Json::Object rope = {{"rope_type", "yarn"},
                       {"factor", factor},
                       {"beta_fast", settings.number_or("rope.scaling.yarn_beta_fast", 32)},
                       {"beta_slow", settings.number_or("rope.scaling.yarn_beta_slow", 1)},
                       {"truncate", settings.number_or("rope.scaling.yarn_truncate", 1) != 0}};
  settings.require("rope.scaling.yarn_ext_factor", {1, -1});
  // The converter puts two fields here. attention_factor is at least 1. A lower value is attn_factor, which
  // neither transformers nor llama.cpp applies.
  if (const double amplitude = settings.number_or("rope.scaling.yarn_attn_factor", 0); amplitude >= 1)
    rope.emplace_back("attention_factor", amplitude);
  if (yarn_strength != 0)
    rope.insert(rope.end(), {{"mscale", yarn_strength}, {"mscale_all_dim", yarn_strength}});
  rope.insert(rope.end(), more_rope.begin(), more_rope.end());
  return rope;
}

void ConfigMaker::read_norm_and_rope() {
  set("rms_norm_eps", settings.number("attention.layer_norm_rms_epsilon"));
  set("rope_theta", settings.number_or("rope.freq_base", 10000));
  set("original_max_position_embeddings",
      nonzero_or("rope.scaling.original_context_length", settings.number("context_length")));
  if (has("rope_freqs.weight")) layout_.emplace_back("rope_freqs", factors("rope_freqs.weight"));

  const Field named = settings["rope.scaling.type"];
  const std::string_view type = named.present() ? named.string() : "linear";
  const double factor = nonzero_or("rope.scaling.factor", nonzero_or("rope.scale_linear", 1));
  if (type == "longrope" || has("rope_factors_long.weight")) {
    settings.require("rope.scaling.factor", {0, 1});
    const double amplitude = settings.number_or("rope.scaling.attn_factor", 1);
    return set("rope_scaling", Json::Object{{"rope_type", "longrope"},
                                            {"long_factor", factors("rope_factors_long.weight")},
                                            {"short_factor", factors("rope_factors_short.weight")},
                                            {"attention_factor", amplitude}});
  }
  settings.require("rope.scaling.attn_factor", {1});
  set("rope_scaling", Json::Object{{"rope_type", "default"}});  // Some families would assume another.
  if (type == "yarn") return set("rope_scaling", read_yarn(factor));
  if (type != "linear" && type != "none") refuse_setting(named, quote(type));
  if (type == "linear" && factor != 1)
    set("rope_scaling", Json::Object{{"rope_type", "linear"}, {"factor", factor}});
}

/// Whether there are any. Their router takes a softmax over the chosen ones, unless the family says more.
bool ConfigMaker::read_experts() {
  const int64_t count = settings.size_or("expert_count", 0, 0);
  if (count == 0) {
    settings.require("expert_used_count", {0});
    return false;
  }
  set("num_local_experts", count);
  set("num_experts_per_tok", settings.size("expert_used_count"));
  settings.require("expert_gating_func", {kUnstatedGating, kSoftmaxGating});
  for (const char* key : {"expert_weights_scale", "expert_group_count", "expert_group_used_count"})
    settings.require(key, {0, 1});
  return true;
}

void ConfigMaker::read_required_experts(bool normalized) {
  settings.size("expert_count");
  read_experts();
  set("norm_topk_prob", settings.number_or("expert_weights_norm", normalized ? 1 : 0) != 0);
}

void ConfigMaker::read_grouped_routing() {
  settings.require("expert_gating_func", {kSigmoidGating, kUnstatedGating});
  copy("n_routed_experts", "expert_count");
  copy("num_experts_per_tok", "expert_used_count");
  copy("moe_intermediate_size", "expert_feed_forward_length");
  copy("n_shared_experts", "expert_shared_count", 0);
  set("first_k_dense_replace", settings.size_or("leading_dense_block_count", 0, 0));
  set("routed_scaling_factor", nonzero_or("expert_weights_scale", 1));
  set("norm_topk_prob", settings.number_or("expert_weights_norm", 0) != 0);
  set("n_group", nonzero_or("expert_group_count", 1));
  set("topk_group", nonzero_or("expert_group_used_count", 1));
}

void ConfigMaker::read_latent_attention() {
  // Newer files describe the cache, as one wide head, and keep the heads' own widths under other keys.
  const bool split = settings["attention.key_length_mla"].present();
  const auto width = [&](const std::string& key) {
    const int64_t plain = settings.size(key);
    return split ? settings.size(key + "_mla") : plain;
  };
  layout_.emplace_back("split_latent", split);
  settings.require("attention.head_count_kv", {1, static_cast<double>(heads)});
  set("num_key_value_heads", heads);
  const int64_t turned = settings.size("rope.dimension_count");
  set("qk_rope_head_dim", turned);
  set("qk_nope_head_dim", width("attention.key_length") - turned);
  set("v_head_dim", width("attention.value_length"));
  set("kv_lora_rank", settings.size("attention.kv_lora_rank"));
  const int64_t query_rank = settings.size_or("attention.q_lora_rank", 0, 0);
  set("q_lora_rank", query_rank == 0 ? Json() : query_rank);
  yarn_strength = 10 * settings.number_or("rope.scaling.yarn_log_multiplier", 0);
  read_norm_and_rope();
}

}  // namespace zubda::gguf
