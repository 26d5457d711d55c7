#pragma once

#include "models/families/common_fields.h"

// What Qwen3-Next, Qwen3.5 and Qwen4 share.

namespace zubda {

/// Gated DeltaNet in most layers, and gated attention in the others.
DecoderConfig read_qwen_hybrid(const JsonField& config, Defaults defaults, double rope_share);
/// With a gated shared expert.
void add_qwen_experts(const JsonField& config, int64_t default_count, int64_t default_chosen,
                      DecoderConfig& model);

constexpr Defaults kQwenHybrid = {.vocabulary = 248320, .mlp_width = 12288, .query_heads = 16, .kv_heads = 4};
constexpr Defaults kQwenHybridMoe = {
    .vocabulary = 248320, .hidden = 2048, .layers = 40, .query_heads = 16, .kv_heads = 2};

}  // namespace zubda
