#include <algorithm>

#include "base/error.h"
#include "encoders/graph/families.h"
#include "models/families/common_fields.h"

namespace zubda::encoders {
namespace {

/// A convolution's name, and its batch norm's.
using NamePair = std::pair<std::string, std::string>;

struct Layout {
  std::vector<size_t> depths;
  bool bottleneck;
  Activation activation = Activation::kRelu;  ///< Of the stem, and at each block's end.
  Activation inner_activation = Activation::kRelu;
  Op pooling = Op::kMean;
  bool first_stage_halves = false;
  bool halves_first = false;  ///< A bottleneck block halves in its first convolution, not its second.
  std::vector<NamePair> stem;
  /// `part` counts a block's convolutions from 1; 0 is its shortcut.
  NamePair (*names)(size_t stage, size_t block, size_t part);
  std::string head;
};

/// As a part: ResNet-D's, which averages before its convolution.
constexpr size_t kPooledShortcut = 4;

NamePair timm_names(size_t stage, size_t block, size_t part) {
  const std::string stem = fmt::format("layer{}.{}.", stage + 1, block);
  if (part == 0) return {stem + "downsample.0", stem + "downsample.1"};
  if (part == kPooledShortcut) return {stem + "downsample.1", stem + "downsample.2"};
  return {fmt::format("{}conv{}", stem, part), fmt::format("{}bn{}", stem, part)};
}

void build(const Layout& layout, const Config& config, Builder& builder) {
  const auto convolve = [&](const NamePair& names, size_t input, size_t step, Activation activation,
                            std::optional<size_t> residual = {}) {
    Node node =
        builder.convolution(names.first, names.second, input, step, input != 0 && config.family == "timm");
    node.activation = activation;
    node.residual = residual;
    return builder.add(std::move(node));
  };
  size_t latest = 0;
  for (const NamePair& names : layout.stem)
    latest = convolve(names, latest, latest == 0 ? 2 : 1, layout.activation);
  latest = builder.add({.op = Op::kMaxPool, .input = latest, .window = {3, 2, 1}});
  const size_t parts = layout.bottleneck ? 3 : 2;
  const size_t halving_part = layout.bottleneck && !layout.halves_first ? 2 : 1;
  for (size_t stage = 0; stage < layout.depths.size(); ++stage) {
    for (size_t block = 0; block < layout.depths[stage]; ++block) {
      const size_t step = block == 0 && (stage > 0 || layout.first_stage_halves) ? 2 : 1;
      const NamePair shortcut = layout.names(stage, block, 0);
      size_t residual = latest;
      if (builder.has(shortcut.first + ".weight")) {
        residual = convolve(shortcut, latest, step, Activation::kNone);
      } else if (const NamePair pooled = timm_names(stage, block, kPooledShortcut);
                 builder.has(pooled.first + ".weight")) {
        const Shape& in = builder.graph.shape_of(latest);
        if (step == 2)
          residual = builder.add(
              {.op = Op::kAveragePool, .input = latest, .window = {2, 2, 0, (in.height | in.width) % 2}});
        residual = convolve(pooled, residual, 1, Activation::kNone);
      }
      for (size_t part = 1; part <= parts; ++part) {
        latest = convolve(layout.names(stage, block, part), latest, part == halving_part ? step : 1,
                          part == parts ? layout.activation : layout.inner_activation,
                          part == parts ? std::optional(residual) : std::nullopt);
      }
    }
  }
  builder.graph.features = builder.add({.op = layout.pooling, .input = latest});
  builder.classify(layout.head, builder.graph.features, config);
}

NamePair with_norm(const std::string& stem) { return {stem + ".convolution", stem + ".normalization"}; }

NamePair transformers_names(size_t stage, size_t block, size_t part) {
  return with_norm(fmt::format("encoder.stages.{}.layers.{}.{}", stage, block,
                               part == 0 ? "shortcut" : fmt::format("layer.{}", part - 1)));
}

struct Variant {
  std::string_view number;
  std::array<size_t, 4> depths;
  bool bottleneck;
};

/// Stems, groups and widths show in the tensors.
constexpr Variant kVariants[] = {
    {"10", {1, 1, 1, 1}, false},  {"14", {1, 1, 1, 1}, true},   {"18", {2, 2, 2, 2}, false},
    {"26", {2, 2, 2, 2}, true},   {"34", {3, 4, 6, 3}, false},  {"50", {3, 4, 6, 3}, true},
    {"101", {3, 4, 23, 3}, true}, {"152", {3, 8, 36, 3}, true}, {"200", {3, 24, 36, 3}, true}};

/// Arguments of timm's ResNet that are read elsewhere, matter only in training, or show in the tensors'
/// shapes.
constexpr std::string_view kAcceptedTimmArguments[] = {
    "num_classes",      "global_pool",    "layers",    "act_layer",  "drop_rate",  "drop_path_rate",
    "drop_block_rate",  "zero_init_last", "channels",  "base_width", "stem_width", "block_reduce_first",
    "down_kernel_size", "cardinality",    "stem_type", "avg_down"};
/// Those of which only the default, in JSON, is supported.
constexpr std::pair<std::string_view, std::string_view> kFixedTimmArguments[] = {
    {"in_chans", "3"}, {"output_stride", "32"}, {"replace_stem_pool", "false"}, {"block_args", "{}"}};

void check_timm_arguments(const JsonField& arguments) {
  for (const auto& [key, value] : arguments.present() ? arguments.object() : Json::Object()) {
    if (value.is_null() || std::ranges::count(kAcceptedTimmArguments, key) != 0) continue;
    const auto* fixed =
        std::ranges::find(kFixedTimmArguments, key, [](const auto& entry) { return entry.first; });
    if (fixed == std::end(kFixedTimmArguments))
      arguments[key].refuse("is not supported, and may change the result");
    if (value.dump() != fixed->second)
      arguments[key].refuse(
          fmt::format("is {}, but only {} is supported", printable(value.dump()), fixed->second));
  }
}

Op read_timm_pooling(const JsonField& field) {
  const std::string name = field.string_or("avg");
  if (name == "max" || name == "fastmax") return Op::kMax;
  if (name != "avg" && name != "fast" && name != "fastavg")
    field.refuse(fmt::format("is {}; supported: avg and max", quote(name)));
  return Op::kMean;
}

std::vector<size_t> read_depths(const JsonField& field) {
  std::vector<size_t> depths;
  for (const JsonField& depth : field.items()) depths.push_back(depth.integer(1, kMaxLayers));
  return depths;
}

}  // namespace

bool build_named_resnet(std::string_view name, const Config& config, Builder& builder) {
  const JsonField field = config.json;
  if (!is_named(name, {"resnet", "resnet+([0-9])?([cdst])", "resnext+([0-9])?(d)_+([0-9])x+([0-9])d",
                       "wide_resnet+([0-9])_2"}))
    return false;
  builder.allow_prefix("resnet.");
  const bool of_transformers = builder.has("embedder.embedder.convolution.weight");
  const auto names = of_transformers ? transformers_names : timm_names;
  std::vector<size_t> depths;
  for (size_t stage = 0; stage < 4; ++stage)
    depths.push_back(builder.count([&](size_t block) { return names(stage, block, 1).first + ".weight"; }));
  bool bottleneck = builder.has(names(0, 0, 3).first + ".weight");
  if (name != "resnet") {
    name.remove_prefix(name.find_first_of("0123456789"));
    const Variant* variant =
        std::ranges::find(kVariants, name.substr(0, name.find_first_not_of("0123456789")), &Variant::number);
    if (variant == std::end(kVariants)) return false;
    depths.assign(variant->depths.begin(), variant->depths.end());
    bottleneck = variant->bottleneck;
  }
  const JsonField arguments = field["model_args"];
  check_timm_arguments(arguments);
  if (arguments["layers"].present()) depths = read_depths(arguments["layers"]);
  // timm makes as many stages as the shortest of its lists has.
  depths.resize(
      std::min({depths.size(), size_t{4},
                arguments["channels"].present() ? arguments["channels"].array().size() : SIZE_MAX}));
  const Activation activation = read_activation(arguments["act_layer"], "relu");
  build(
      {.depths = depths,
       .bottleneck = bottleneck,
       .activation = activation,
       .inner_activation = activation,
       .pooling = read_timm_pooling(arguments["global_pool"]
                                        .or_else(field["pretrained_cfg"]["global_pool"])
                                        .or_else(field["global_pool"])),
       .stem = of_transformers ? std::vector{with_norm("embedder.embedder")}
               : builder.has("conv1.0.weight")
                   ? std::vector<NamePair>{{"conv1.0", "conv1.1"}, {"conv1.3", "conv1.4"}, {"conv1.6", "bn1"}}
                   : std::vector{NamePair("conv1", "bn1")},
       .names = names,
       .head = of_transformers ? "classifier.1" : "fc"},
      config, builder);
  return true;
}

void build_resnet(const Config& config, Builder& builder) {
  const JsonField field = config.json;
  const std::string kind = field["layer_type"].string_or("bottleneck");
  if (kind != "basic" && kind != "bottleneck") field["layer_type"].refuse("must be basic or bottleneck");
  builder.allow_prefix("resnet.");
  build({.depths = read_depths(field["depths"]),
         .bottleneck = kind == "bottleneck",
         .activation = read_activation(field["hidden_act"], "relu"),
         .first_stage_halves = field["downsample_in_first_stage"].boolean_or(false),
         .halves_first = field["downsample_in_bottleneck"].boolean_or(false),
         .stem = {with_norm("embedder.embedder")},
         .names = transformers_names,
         .head = "classifier.1"},
        config, builder);
}

}  // namespace zubda::encoders
