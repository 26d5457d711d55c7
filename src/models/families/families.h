#pragma once

#include <map>

#include "base/json_field.h"
#include "models/decoder_config.h"

namespace zubda {

// Limits on a config's sizes, well above any real model's.
constexpr int64_t kMaxVocabulary = 1 << 22;
constexpr int64_t kMaxWidth = 1 << 18;
constexpr int64_t kMaxLayers = 1024;
constexpr int64_t kMaxHeads = 1024;
constexpr int64_t kMaxHeadWidth = 1024;
constexpr int64_t kMaxExperts = 4096;
/// Beyond this, F32 cannot tell positions apart.
constexpr int64_t kMaxPositions = 1 << 24;

// Of a multimodal checkpoint, these are given the `text_config`.
DecoderConfig read_deepseek_v3(const JsonField& config);
DecoderConfig read_gemma3(const JsonField& config);
DecoderConfig read_gemma4(const JsonField& config);
DecoderConfig read_gemma4_unified(const JsonField& config);
DecoderConfig read_glm4_moe(const JsonField& config);
DecoderConfig read_glm4_moe_lite(const JsonField& config);
DecoderConfig read_glm_moe_dsa(const JsonField& config);
DecoderConfig read_gpt2(const JsonField& config);
DecoderConfig read_gpt_oss(const JsonField& config);
DecoderConfig read_granite(const JsonField& config);
DecoderConfig read_granite_hybrid(const JsonField& config);
DecoderConfig read_granite_moe(const JsonField& config);
DecoderConfig read_lfm2(const JsonField& config);
DecoderConfig read_lfm2_moe(const JsonField& config);
DecoderConfig read_llama(const JsonField& config);
DecoderConfig read_ministral3(const JsonField& config);
DecoderConfig read_mistral(const JsonField& config);
DecoderConfig read_mistral3(const JsonField& config);
DecoderConfig read_mixtral(const JsonField& config);
DecoderConfig read_nemotron_h(const JsonField& config);
DecoderConfig read_olmoe(const JsonField& config);
DecoderConfig read_opt(const JsonField& config);
DecoderConfig read_phi3(const JsonField& config);
DecoderConfig read_qwen2(const JsonField& config);
DecoderConfig read_qwen3(const JsonField& config);
DecoderConfig read_qwen3_5(const JsonField& config);
DecoderConfig read_qwen3_5_moe(const JsonField& config);
DecoderConfig read_qwen3_moe(const JsonField& config);
DecoderConfig read_qwen3_next(const JsonField& config);
DecoderConfig read_qwen4(const JsonField& config);
DecoderConfig read_qwen4_moe(const JsonField& config);
DecoderConfig read_smollm3(const JsonField& config);

/// For a config made from GGUF's metadata: follows what llama.cpp's converter has done to the family's
/// tensors.
/// What a model that is not GGUF would call its tensors there.
TensorNames gguf_names_of(const DecoderConfig& model);
/// From the name of each part that a model has, but for its MLPs, routers and experts, to GGUF's usual one.
std::map<std::string_view, std::string_view> gguf_renaming(const DecoderConfig& model);
void adopt_gguf_layout(const JsonField& config, const JsonField& layout, DecoderConfig& model);

}  // namespace zubda
