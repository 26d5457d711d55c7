#pragma once

#include "models/families/common_fields.h"

// DeepSeek-V3's attention and router, which other families have taken up with other defaults.

namespace zubda {

struct RoutingDefaults {
  int64_t experts;
  int64_t chosen;
  int64_t width;
  double scale;
  int64_t dense_layers;
  int64_t groups = 1;
  int64_t chosen_groups = 1;
};

void read_latent_attention(const JsonField& config, const LatentShape& defaults, DecoderConfig& model);
/// Gives experts to all but the dense layers.
void read_grouped_routing(const JsonField& config, const RoutingDefaults& defaults, DecoderConfig& model);

}  // namespace zubda
