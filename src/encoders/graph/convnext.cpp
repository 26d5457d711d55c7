#include "base/error.h"
#include "encoders/graph/families.h"
#include "models/families/common_fields.h"

namespace zubda::encoders {
namespace {

constexpr float kConvNextEpsilon = 1e-6F;

struct ConvNextNames {
  const char* stem;
  const char* stem_norm;
  /// In these two, {0} is the stage, {1} the block, {2} twice the stage and {3} one more than that.
  const char* downsampling;
  const char* block;
  const char* depthwise;
  const char* norm;
  const char* up;
  const char* down;
  const char* scale;
  const char* last_norm;
  const char* head;
};

constexpr ConvNextNames kConvNextLayouts[] = {
    {"embeddings.patch_embeddings", "embeddings.layernorm", "encoder.stages.{0}.downsampling_layer.",
     "encoder.stages.{0}.layers.{1}.", "dwconv", "layernorm", "pwconv1", "pwconv2", "layer_scale_parameter",
     "layernorm", "classifier"},
    {"features.0.0", "features.0.1", "features.{2}.", "features.{3}.{1}.", "block.0", "block.2", "block.3",
     "block.5", "layer_scale", "classifier.0", "classifier.2"},
    {"stem.0", "stem.1", "stages.{0}.downsample.", "stages.{0}.blocks.{1}.", "conv_dw", "norm", "mlp.fc1",
     "mlp.fc2", "gamma", "head.norm", "head.fc"}};

void build_stages(const ConvNextNames& names, Activation activation, float last_epsilon, const Config& config,
                  Builder& builder) {
  const auto named = [](const char* pattern, size_t stage, size_t block, const char* part) {
    return fmt::format(fmt::runtime(pattern), stage, block, 2 * stage, 2 * stage + 1) + part;
  };
  size_t latest = builder.normalize(names.stem_norm, builder.add(builder.convolution(names.stem, "", 0, 0)),
                                    kConvNextEpsilon);
  const size_t stages =
      builder.count([&](size_t stage) { return named(names.block, stage, 0, names.depthwise) + ".weight"; });
  for (size_t stage = 0; stage < stages; ++stage) {
    if (stage != 0) {
      latest = builder.normalize(named(names.downsampling, stage, 0, "0"), latest, kConvNextEpsilon);
      latest = builder.add(builder.convolution(named(names.downsampling, stage, 0, "1"), "", latest, 0));
    }
    const size_t blocks = builder.count(
        [&](size_t block) { return named(names.block, stage, block, names.depthwise) + ".weight"; });
    for (size_t block = 0; block < blocks; ++block) {
      const auto part = [&](const char* name) { return named(names.block, stage, block, name); };
      const size_t mixed = builder.add(builder.convolution(part(names.depthwise), "", latest, 1, true));
      const size_t wide = builder.linear(
          {part(names.up)}, builder.normalize(part(names.norm), mixed, kConvNextEpsilon), activation);
      latest = builder.linear({part(names.down)}, wide, Activation::kNone, latest);
      if (!builder.has(part(names.scale))) continue;
      Node& down = builder.graph.nodes[latest];
      const std::vector<float> scales = builder.floats(part(names.scale), down.weights.rows);
      down.weights = down.weights.scaled(scales);
      std::ranges::transform(down.bias, scales, down.bias.begin(), std::multiplies());
    }
  }
  builder.graph.features =
      builder.normalize(names.last_norm, builder.add({.op = Op::kMean, .input = latest}), last_epsilon);
  builder.classify(names.head, builder.graph.features, config);
}

}  // namespace

bool build_named_convnext(std::string_view name, const Config& config, Builder& builder) {
  if (!is_named(name, {"convnext?(_@(atto|femto|pico|nano|tiny|small|base|large|xlarge))"})) return false;
  build_stages(kConvNextLayouts[builder.has("features.0.0.weight") ? 1 : 2], Activation::kGelu,
               kConvNextEpsilon, config, builder);
  return true;
}

void build_convnext(const Config& config, Builder& builder) {
  builder.allow_prefix("convnext.");
  build_stages(kConvNextLayouts[0], read_activation(config.json["hidden_act"], "gelu"),
               read_epsilon(config.json["layer_norm_eps"], 1e-12), config, builder);
}

}  // namespace zubda::encoders
