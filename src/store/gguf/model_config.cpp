#include <cmath>
#include <unordered_map>

#include "store/gguf/configs.h"
#include "store/gguf/settings.h"

// Where a key is absent, its default is llama.cpp's.

namespace zubda::gguf {
namespace {

// Values of expert_gating_func.
constexpr double kUnstatedGating = 0;
constexpr double kSoftmaxGating = 1;
constexpr double kSigmoidGating = 2;

class ConfigMaker {
 public:
  ConfigMaker(std::span<const Header* const> parts, std::string_view architecture, ReadVector read_vector)
      : header_(*parts[0]), settings_(header_, architecture), read_vector_(read_vector) {
    for (const Header* part : parts) {
      for (const TensorInfo& tensor : part->tensors) tensors_.emplace(tensor.name, &tensor);
    }
  }

  Json make(std::string_view model_type, void (ConfigMaker::*read_family)()) {
    refuse_other_models();
    set("model_type", model_type);
    read_sizes();
    (this->*read_family)();
    for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping", "attention.max_alibi_bias",
                            "attention.clamp_kqv", "attention.temperature_scale"})
      settings_.require(key, {0});
    // These concern pictures, or give the sizes of tensors that are refused if they are there.
    settings_.refuse_unread({"vision.", "deepstack_mapping", "ssm.", "vocab_size", "tensor_data_layout",
                             "rope.scaling.finetuned", "expert_shared_feed_forward_length",
                             "expert_feed_forward_length", "attention.temperature_length"});
    layout_.insert(layout_.end(), {{"attention_bias", has("blk.0.attn_q.bias") || has("blk.0.attn_qkv.bias")},
                                   {"attention_out_bias", has("blk.0.attn_output.bias")},
                                   {"mlp_bias", has("blk.0.ffn_up.bias")}});
    set(kLayoutKey, std::move(layout_));
    return std::move(config_);
  }

  void llama() {
    read_usual_body();
    layout_.emplace_back("interleaved_rope", true);
    const int64_t window = settings_.size_or("attention.sliding_window", 0, 0);
    set("sliding_window", window == 0 ? Json() : window);
    if (read_experts()) return set("model_type", "mixtral");
    if (window != 0) set("model_type", "mistral");
  }

  void granite() {
    read_usual_body();
    layout_.emplace_back("interleaved_rope", true);
    settings_.require("rope.scaling.finetuned", {1});  // Granite's switch for the rotary embedding.
    set("logits_scaling", settings_.number("logit_scale"));
    set("embedding_multiplier", nonzero_or("embedding_scale", 1));
    set("residual_multiplier", nonzero_or("residual_scale", 1));
    set("attention_multiplier", nonzero_or("attention.scale", 1 / std::sqrt(head_dim_)));
    set("model_type", read_experts() ? "granitemoe" : "granite");
  }

  void qwen() { read_usual_body(); }

  void qwen3_moe() {
    read_usual_body();
    read_required_experts(/*normalized=*/true);
    set("moe_intermediate_size", settings_.size("expert_feed_forward_length"));
  }

  void olmoe() {
    read_usual_body();
    read_required_experts(/*normalized=*/false);
  }

  void phi3() {
    // Half a value more, since the family rounds down.
    const int64_t turned = settings_.size_or("rope.dimension_count", read_heads());
    if (turned != head_dim_)
      set("partial_rotary_factor", (static_cast<double>(turned) + 0.5) / static_cast<double>(head_dim_));
    read_norm_and_rope();
    if (const int64_t window = settings_.size_or("attention.sliding_window", 0, 0); window != 0)
      set("sliding_window", window);
  }

  void gemma3() {
    read_usual_body();
    set("rope_local_base_freq", settings_.number_or("rope.freq_base_swa", 10000));
    // No file records this. Only the 27B model, with its 62 layers, differs from the usual scale.
    set("query_pre_attn_scalar", layers_ == 62 ? hidden_ / heads_ : head_dim_);
    const Field pattern = settings_["attention.sliding_window_pattern"];
    const int64_t window = settings_.size_or("attention.sliding_window", 0, 0);
    if (window == 0) return set("sliding_window_pattern", 1);
    set("sliding_window", window);
    if (!pattern.is_array())
      return set("sliding_window_pattern", settings_.size_or("attention.sliding_window_pattern", 6));
    if (std::cmp_not_equal(pattern.size(), layers_)) pattern.refuse("must have one entry for each layer");
    Json::Array types;
    for (const double slides : pattern.numbers())
      types.emplace_back(slides != 0 ? "sliding_attention" : "full_attention");
    set("layer_types", std::move(types));
  }

  void gpt2() {
    read_heads();
    set("n_inner", settings_.size("feed_forward_length"));
    set("layer_norm_epsilon", settings_.number("attention.layer_norm_epsilon"));
  }

  void deepseek2() {
    // Only V3's router has a bias, so that tells it from V2's where the gating is not stated.
    const double gating = settings_.number_or("expert_gating_func", kUnstatedGating);
    const int64_t dense_layers = settings_.size_or("leading_dense_block_count", 0, 0);
    const bool biased = has(fmt::format("blk.{}.exp_probs_b.bias", dense_layers));
    if (gating != kSigmoidGating && (gating != kUnstatedGating || !biased))
      settings_["expert_gating_func"].refuse(
          "is not sigmoid, as in DeepSeek-V3; DeepSeek-V2's routing is not implemented");
    const int64_t predictors = settings_.size_or("nextn_predict_layers", 0, 0);
    set("num_hidden_layers", layers_ - predictors);
    set("num_nextn_predict_layers", predictors);
    set("first_k_dense_replace", dense_layers);
    set("n_routed_experts", settings_.size("expert_count"));
    set("num_experts_per_tok", settings_.size("expert_used_count"));
    set("moe_intermediate_size", settings_.size("expert_feed_forward_length"));
    set("n_shared_experts", settings_.size("expert_shared_count", 0));
    set("routed_scaling_factor", nonzero_or("expert_weights_scale", 1));
    set("norm_topk_prob", settings_.number_or("expert_weights_norm", 0) != 0);
    set("n_group", nonzero_or("expert_group_count", 1));
    set("topk_group", nonzero_or("expert_group_used_count", 1));
    read_latent_attention();
  }

 private:
  bool has(std::string_view tensor) const { return tensors_.contains(tensor); }

  void set(std::string_view key, Json value) {
    std::erase_if(config_, [&](const Json::Member& member) { return member.first == key; });
    config_.emplace_back(key, std::move(value));
  }

  double nonzero_or(std::string_view key, double fallback) {
    const double value = settings_.number_or(key, 0);
    return value != 0 ? value : fallback;
  }

  void refuse_other_models() {
    if (tensors_.empty())
      fail("{} holds a vocabulary and no weights; give the model's own file", header_.source());
    if (settings_.number_or("pooling_type", 0) > 0 || settings_.number_or("attention.causal", 1) == 0)
      fail("{} is an embedding model or a reranker, which Zubda does not run from GGUF; give a chat model",
           header_.source());
    Settings(header_, "prism").refuse_unread({});  // Weights that were rotated before they were rounded.
  }

  void read_sizes() {
    const auto embedding = tensors_.find("token_embd.weight");
    if (embedding == tensors_.end() || embedding->second->shape.size() != 2)
      fail("{} has no matrix 'token_embd.weight'; give a whole model's file", header_.source());
    set("vocab_size", embedding->second->shape[0]);
    set("hidden_size", hidden_ = settings_.size("embedding_length"));
    set("intermediate_size", settings_.size("feed_forward_length"));
    set("num_hidden_layers", layers_ = settings_.size("block_count"));
    set("num_attention_heads", heads_ = settings_.size("attention.head_count"));
    set("max_position_embeddings", settings_.size("context_length"));
    set("tie_word_embeddings", true);  // A head that is there and differs is used all the same.
  }

  int64_t read_heads() {
    set("num_key_value_heads", settings_.size_or("attention.head_count_kv", heads_));
    set("head_dim", head_dim_ = settings_.size_or("attention.key_length", hidden_ / heads_));
    settings_.require("attention.value_length", {static_cast<double>(head_dim_)});
    return head_dim_;
  }

  void read_usual_body() {
    settings_.require("rope.dimension_count", {static_cast<double>(read_heads())});
    read_norm_and_rope();
  }

  Json factors(std::string_view name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) fail("{} has no tensor {}; convert it again", header_.source(), quote(name));
    constexpr uint64_t kMostFactors = 4096;
    const TensorInfo& tensor = *found->second;
    if (tensor.dtype != DType::kF32 || tensor.elements() > kMostFactors)
      fail("{}: tensor {} must be a short vector of F32; convert it again", header_.source(), quote(name));
    const std::vector<float> values = read_vector_(tensor);
    return Json::Array(values.begin(), values.end());
  }

  Json::Object read_yarn(double factor) {
    Json::Object rope = {{"rope_type", "yarn"},
                         {"factor", factor},
                         {"beta_fast", settings_.number_or("rope.scaling.yarn_beta_fast", 32)},
                         {"beta_slow", settings_.number_or("rope.scaling.yarn_beta_slow", 1)},
                         {"truncate", settings_.number_or("rope.scaling.yarn_truncate", 1) != 0}};
    settings_.require("rope.scaling.yarn_ext_factor", {1, -1});
    // The converter puts two fields here. attention_factor is at least 1. A lower value is attn_factor, which
    // neither transformers nor llama.cpp applies.
    if (const double amplitude = settings_.number_or("rope.scaling.yarn_attn_factor", 0); amplitude >= 1)
      rope.emplace_back("attention_factor", amplitude);
    if (yarn_strength_ != 0)
      rope.insert(rope.end(), {{"mscale", yarn_strength_}, {"mscale_all_dim", yarn_strength_}});
    return rope;
  }

  void read_norm_and_rope() {
    set("rms_norm_eps", settings_.number("attention.layer_norm_rms_epsilon"));
    set("rope_theta", settings_.number_or("rope.freq_base", 10000));
    set("original_max_position_embeddings",
        nonzero_or("rope.scaling.original_context_length", settings_.number("context_length")));
    if (has("rope_freqs.weight")) layout_.emplace_back("rope_freqs", factors("rope_freqs.weight"));

    const Field named = settings_["rope.scaling.type"];
    const std::string_view type = named.present() ? named.string() : "linear";
    const double factor = nonzero_or("rope.scaling.factor", nonzero_or("rope.scale_linear", 1));
    if (type == "longrope" || has("rope_factors_long.weight")) {
      settings_.require("rope.scaling.factor", {0, 1});
      const double amplitude = settings_.number_or("rope.scaling.attn_factor", 1);
      return set("rope_scaling", Json::Object{{"rope_type", "longrope"},
                                              {"long_factor", factors("rope_factors_long.weight")},
                                              {"short_factor", factors("rope_factors_short.weight")},
                                              {"attention_factor", amplitude}});
    }
    settings_.require("rope.scaling.attn_factor", {1});
    if (type == "yarn") return set("rope_scaling", read_yarn(factor));
    if (type != "linear" && type != "none") refuse_setting(named, quote(type));
    if (type == "linear" && factor != 1)
      set("rope_scaling", Json::Object{{"rope_type", "linear"}, {"factor", factor}});
  }

  /// Whether there are any. Their router takes a softmax over the chosen ones, unless the family says more.
  bool read_experts() {
    const int64_t count = settings_.size_or("expert_count", 0, 0);
    if (count == 0) {
      settings_.require("expert_used_count", {0});
      return false;
    }
    set("num_local_experts", count);
    set("num_experts_per_tok", settings_.size("expert_used_count"));
    settings_.require("expert_gating_func", {kUnstatedGating, kSoftmaxGating});
    settings_.require("expert_shared_feed_forward_length", {0});
    for (const char* key : {"expert_weights_scale", "expert_group_count", "expert_group_used_count"})
      settings_.require(key, {0, 1});
    return true;
  }

  void read_required_experts(bool normalized) {
    settings_.size("expert_count");
    read_experts();
    set("norm_topk_prob", settings_.number_or("expert_weights_norm", normalized ? 1 : 0) != 0);
  }

  void read_latent_attention() {
    // Newer files describe the cache, as one wide head, and keep the heads' own widths under other keys.
    const bool split = settings_["attention.key_length_mla"].present();
    const auto width = [&](const std::string& key) {
      const int64_t plain = settings_.size(key);
      return split ? settings_.size(key + "_mla") : plain;
    };
    layout_.emplace_back("split_latent", split);
    settings_.require("attention.head_count_kv", {1, static_cast<double>(heads_)});
    set("num_key_value_heads", heads_);
    const int64_t turned = settings_.size("rope.dimension_count");
    set("qk_rope_head_dim", turned);
    set("qk_nope_head_dim", width("attention.key_length") - turned);
    set("v_head_dim", width("attention.value_length"));
    set("kv_lora_rank", settings_.size("attention.kv_lora_rank"));
    const int64_t query_rank = settings_.size_or("attention.q_lora_rank", 0, 0);
    set("q_lora_rank", query_rank == 0 ? Json() : query_rank);
    yarn_strength_ = 10 * settings_.number_or("rope.scaling.yarn_log_multiplier", 0);
    read_norm_and_rope();
  }

  const Header& header_;
  Settings settings_;
  ReadVector read_vector_;
  std::unordered_map<std::string_view, const TensorInfo*> tensors_;

  Json::Object config_;
  Json::Object layout_;
  int64_t hidden_ = 0;
  int64_t layers_ = 0;
  int64_t heads_ = 0;
  int64_t head_dim_ = 0;
  double yarn_strength_ = 0;
};

struct Architecture {
  std::string_view name;
  std::string_view model_type;
  void (ConfigMaker::*read)();
};

constexpr Architecture kArchitectures[] = {
    {"deepseek2", "deepseek_v3", &ConfigMaker::deepseek2},
    {"gemma3", "gemma3_text", &ConfigMaker::gemma3},
    {"gpt2", "gpt2", &ConfigMaker::gpt2},
    {"granite", "granite", &ConfigMaker::granite},
    {"granitemoe", "granitemoe", &ConfigMaker::granite},
    {"llama", "llama", &ConfigMaker::llama},
    {"olmoe", "olmoe", &ConfigMaker::olmoe},
    {"phi3", "phi3", &ConfigMaker::phi3},
    {"qwen2", "qwen2", &ConfigMaker::qwen},
    {"qwen3", "qwen3", &ConfigMaker::qwen},
    {"qwen3moe", "qwen3_moe", &ConfigMaker::qwen3_moe},
};

}  // namespace

Json model_config(std::span<const Header* const> parts, ReadVector read_vector) {
  const Field field = (*parts[0])["general.architecture"];
  const std::string_view name = field.string();
  std::string supported;
  for (const Architecture& known : kArchitectures) {
    if (known.name == name) return ConfigMaker(parts, name, read_vector).make(known.model_type, known.read);
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", known.name);
  }
  if (name.find("bert") != std::string_view::npos)
    fail("{} is a text encoder ({}), which Zubda does not run from GGUF; give its safetensors model",
         parts[0]->source(), quote(name));
  field.refuse(fmt::format("is {}, which is not supported; supported: {}", quote(name), supported));
}

}  // namespace zubda::gguf
