#include "base/error.h"
#include "encoders/graph/families.h"
#include "models/families/common_fields.h"

// MobileNetV2 and V3, and EfficientNet: stages of inverted residual blocks. Widths and windows show in the
// tensors.
namespace zubda::encoders {
namespace {

/// The convolutions of a block.
enum class Block {
  kPlain,      ///< One.
  kSeparable,  ///< Depthwise, then a projection.
  kInverted,   ///< An expansion before those.
  kFused,      ///< An expansion with a window, then a projection.
};

struct MobileStage {
  Block block;
  size_t step;
  size_t repeats;         ///< For the libraries that number all blocks in one row.
  bool has_gate = false;  ///< Squeeze-and-excitation.
  bool takes_relu = false;
};

struct MobileNet {
  std::vector<MobileStage> stages;
  Activation activation;
  /// Its gates are hard, and its last convolution comes after the mean.
  bool is_v3 = false;
};

enum class Library { kTimm, kTorchvision, kTransformers };

MobileNet v2_stages(Activation activation, bool gates) {
  MobileNet net = {{}, activation};
  for (const auto& [step, repeats] :
       {std::pair<size_t, size_t>(1, 1), {2, 2}, {2, 3}, {2, 4}, {1, 3}, {2, 3}, {1, 1}})
    net.stages.push_back({net.stages.empty() ? Block::kSeparable : Block::kInverted, step, repeats, gates});
  return net;
}

std::optional<MobileNet> mobile_net_named(std::string_view name) {
  using enum Block;
  if (name.starts_with("tf_")) name.remove_prefix(3);
  if (is_named(name, {"mobilenet_v2", "mobilenetv2_[01][0-9][0-9]?(d)", "efficientnet_lite[0-4]"}))
    return v2_stages(Activation::kRelu6, false);
  if (is_named(name, {"efficientnet_@(b[0-8]|l2)"})) return v2_stages(Activation::kSilu, true);
  if (is_named(name, {"efficientnet?(_)v2_@(s|m|l|xl|b[0-3])"})) {
    MobileNet net = {{{kPlain, 1, 0},
                      {kFused, 2, 0},
                      {kFused, 2, 0},
                      {kInverted, 2, 0, true},
                      {kInverted, 1, 0, true},
                      {kInverted, 2, 0, true}},
                     Activation::kSilu};
    if (is_named(name, {"*_@(m|l|xl)"})) net.stages.push_back({kInverted, 1, 0, true});
    return net;
  }
  if (is_named(name, {"mobilenet_v3_large", "mobilenetv3_large_[01][0-9][0-9]?(d)"}))
    return MobileNet{{{kSeparable, 1, 1, false, true},
                      {kInverted, 2, 2, false, true},
                      {kInverted, 2, 3, true, true},
                      {kInverted, 2, 4},
                      {kInverted, 1, 2, true},
                      {kInverted, 2, 3, true}},
                     Activation::kHardSwish,
                     true};
  if (is_named(name, {"mobilenet_v3_small", "mobilenetv3_small_[01][0-9][0-9]"}))
    return MobileNet{{{kSeparable, 2, 1, true, true},
                      {kInverted, 2, 2, false, true},
                      {kInverted, 2, 3, true},
                      {kInverted, 1, 2, true},
                      {kInverted, 2, 3, true}},
                     Activation::kHardSwish,
                     true};
  return std::nullopt;
}

class MobileBuilder {
 public:
  MobileBuilder(MobileNet net, Library library, Builder& builder)
      : net_(std::move(net)), library_(library), builder_(builder) {}

  void build(const Config& config) {
    size_t latest = convolve(by_library<Layer>({"conv_stem", "bn1"}, in_sequence("features.0"),
                                               normalized("conv_stem.first_conv")),
                             0, 2, net_.activation);
    size_t number = 0;
    for (size_t stage = 0; stage < net_.stages.size(); ++stage) {
      const MobileStage& own = net_.stages[stage];
      const auto first_tensor = [&](size_t block) {
        return layers_of(own.block, prefix_of(stage, block, 0))[0].first + ".weight";
      };
      const size_t repeats = numbers_in_a_row() ? own.repeats : builder_.count(first_tensor);
      for (size_t block = 0; block < repeats; ++block, ++number)
        latest = add_block(own, prefix_of(stage, block, number), block == 0 ? own.step : 1, latest);
    }
    const std::string after = fmt::format("blocks.{}.0", net_.stages.size());
    const Layer in_timm = net_.is_v3 ? Layer(after + ".conv", after + ".bn1") : Layer("conv_head", "bn2");
    const Layer last = by_library(
        in_timm,
        in_sequence(fmt::format("features.{}", 1 + (numbers_in_a_row() ? number : net_.stages.size()))),
        normalized("conv_1x1"));
    size_t& features = builder_.graph.features;
    features = builder_.add({.op = Op::kMean, .input = convolve(last, latest, 1, net_.activation)});
    if (net_.is_v3)
      features = builder_.linear({library_ == Library::kTimm ? "conv_head" : "classifier.0"}, features,
                                 net_.activation);
    builder_.classify(library_ != Library::kTorchvision ? "classifier"
                      : net_.is_v3                      ? "classifier.3"
                                                        : "classifier.1",
                      features, config);
  }

 private:
  /// A convolution's name, and its batch norm's.
  using Layer = std::pair<std::string, std::string>;

  static Layer in_sequence(const std::string& name) { return {name + ".0", name + ".1"}; }
  static Layer normalized(const std::string& name) {
    return {name + ".convolution", name + ".normalization"};
  }
  template <typename Name>
  Name by_library(Name timm, Name torchvision, Name transformers) const {
    return library_ == Library::kTimm ? timm : library_ == Library::kTorchvision ? torchvision : transformers;
  }
  bool numbers_in_a_row() const { return library_ != Library::kTimm && net_.activation != Activation::kSilu; }

  std::string prefix_of(size_t stage, size_t block, size_t number) const {
    if (library_ == Library::kTimm) return fmt::format("blocks.{}.{}.", stage, block);
    if (library_ == Library::kTransformers)
      return number == 0 ? "conv_stem." : fmt::format("layer.{}.", number - 1);
    if (!numbers_in_a_row()) return fmt::format("features.{}.{}.block.", stage + 1, block);
    return fmt::format("features.{}.{}.", number + 1, net_.is_v3 ? "block" : "conv");
  }

  /// torchvision counts a gate among them.
  std::vector<Layer> layers_of(Block block, const std::string& prefix, bool has_gate = false) const {
    static const std::map<Block, std::vector<std::string>> kInTimm = {
        {Block::kPlain, {"conv"}},
        {Block::kSeparable, {"conv_dw", "conv_pw"}},
        {Block::kInverted, {"conv_pw", "conv_dw", "conv_pwl"}},
        {Block::kFused, {"conv_exp", "conv_pwl"}}};
    constexpr const char* kInTransformers[] = {"expand_1x1", "conv_3x3", "reduce_1x1"};
    const size_t count = kInTimm.at(block).size();
    std::vector<Layer> layers;
    for (size_t at = 0; at < count; ++at) {
      const bool is_last = at + 1 == count;
      const std::string numbered = prefix + std::to_string(at + (is_last && has_gate ? 1 : 0));
      const bool stands_bare = is_last && net_.activation == Activation::kRelu6;
      layers.push_back(by_library<Layer>(
          {prefix + kInTimm.at(block)[at], fmt::format("{}bn{}", prefix, at + 1)},
          stands_bare ? Layer(numbered, prefix + std::to_string(count)) : in_sequence(numbered),
          normalized(prefix + kInTransformers[at + 3 - count])));
    }
    return layers;
  }

  size_t convolve(const Layer& layer, size_t input, size_t step, Activation activation,
                  bool is_depthwise = false) {
    Node node = builder_.convolution(layer.first, layer.second, input, step, is_depthwise);
    node.activation = activation;
    return builder_.add(std::move(node));
  }

  size_t add_gate(const std::string& prefix, size_t place, size_t input) {
    const bool is_timm = library_ == Library::kTimm;
    const size_t narrow = builder_.linear(
        {is_timm ? prefix + "se.conv_reduce" : fmt::format("{}{}.fc1", prefix, place)},
        builder_.add({.op = Op::kMean, .input = input}), net_.is_v3 ? Activation::kRelu : net_.activation);
    const size_t gate =
        builder_.linear({is_timm ? prefix + "se.conv_expand" : fmt::format("{}{}.fc2", prefix, place)},
                        narrow, net_.is_v3 ? Activation::kHardSigmoid : Activation::kSigmoid);
    return builder_.add({.op = Op::kGate, .name = prefix + "se", .input = input, .residual = gate});
  }

  size_t add_block(const MobileStage& stage, const std::string& prefix, size_t step, size_t input) {
    const std::vector<Layer> layers = layers_of(stage.block, prefix, stage.has_gate);
    const Activation activation = stage.takes_relu ? Activation::kRelu : net_.activation;
    const auto skips = [&](size_t channels) {
      return step == 1 && channels == builder_.graph.shape_of(input).channels && prefix != "conv_stem.";
    };
    size_t latest = stage.block == Block::kInverted ? convolve(layers[0], input, 1, activation) : input;
    latest = convolve(layers[stage.block == Block::kInverted ? 1 : 0], latest, step, activation,
                      stage.block == Block::kInverted || stage.block == Block::kSeparable);
    if (stage.block == Block::kPlain)
      return skips(builder_.graph.shape_of(latest).channels)
                 ? builder_.add({.op = Op::kRound, .input = latest, .residual = input})
                 : latest;
    if (stage.has_gate) latest = add_gate(prefix, layers.size() - 1, latest);
    Node projection = builder_.convolution(layers.back().first, layers.back().second, latest, 1);
    if (skips(projection.weights.rows)) projection.residual = input;
    return builder_.add(std::move(projection));
  }

  MobileNet net_;
  Library library_;
  Builder& builder_;
};

}  // namespace

bool build_named_mobile(std::string_view name, const Config& config, Builder& builder) {
  const std::optional<MobileNet> net = mobile_net_named(name);
  if (!net) return false;
  const bool of_torchvision = builder.has("features.0.0.weight");
  builder.pads_as_tensorflow = name.starts_with("tf_");
  if (of_torchvision ? net->is_v3 || is_named(name, {"efficientnet_b[5-7]", "efficientnet*v2*"})
                     : builder.pads_as_tensorflow)
    builder.batch_norm_epsilon = 1e-3;
  MobileBuilder(*net, of_torchvision ? Library::kTorchvision : Library::kTimm, builder).build(config);
  return true;
}

void build_mobilenet_v2(const Config& config, Builder& builder) {
  const JsonField field = config.json;
  field["output_stride"].integer_or(32, 32, 32);
  if (!field["first_layer_is_expansion"].boolean_or(true))
    field["first_layer_is_expansion"].refuse("is false, which is not supported");
  builder.allow_prefix("mobilenet_v2.");
  builder.pads_as_tensorflow = field["tf_padding"].boolean_or(true);
  builder.batch_norm_epsilon = read_epsilon(field["layer_norm_eps"], 1e-3);
  if (field["hidden_act"].string_or("relu6") != "relu6") field["hidden_act"].refuse("must be relu6");
  MobileBuilder(v2_stages(Activation::kRelu6, false), Library::kTransformers, builder).build(config);
}

}  // namespace zubda::encoders
