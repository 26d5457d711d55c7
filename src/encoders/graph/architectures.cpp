#include <fnmatch.h>

#include "base/error.h"
#include "base/words.h"
#include "encoders/graph/families.h"

namespace zubda::encoders {
namespace {

/// Arguments of timm's models that are read elsewhere, matter only in training, or show in the tensors.
constexpr std::string_view kHarmlessArguments[] = {
    "num_classes", "drop_rate", "drop_path_rate",     "img_size",        "depth",
    "depths",      "dims",      "channel_multiplier", "depth_multiplier"};

void check_arguments(const JsonField& config, std::string_view pooling) {
  const JsonField arguments = config["model_args"];
  for (const auto& [key, value] : arguments.present() ? arguments.object() : Json::Object()) {
    if (!value.is_null() && key != "global_pool" && std::ranges::count(kHarmlessArguments, key) == 0)
      arguments[key].refuse("is not supported, and may change the result");
  }
  const JsonField given = arguments["global_pool"].or_else(config["global_pool"]);
  if (given.string_or(pooling) != pooling) given.refuse(fmt::format("must be {}", pooling));
}

}  // namespace

bool is_named(std::string_view name, std::initializer_list<const char*> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) {
    return fnmatch(pattern, std::string(name).c_str(), FNM_EXTMATCH) == 0;
  });
}

std::string architecture_by_names(const ModelTensors& tensors) {
  if (tensors.find("layer1.0.conv1.weight") && tensors.find("bn1.running_var")) return "resnet";
  if (tensors.find("stages.0.blocks.0.gamma") || tensors.find("features.1.0.layer_scale")) return "convnext";
  fail(
      "{} has no config.json beside it, and its tensors' names do not tell what it is; give the model's "
      "whole folder, or "
      "for a model of pictures --arch, such as --arch mobilenet_v3_large",
      printable(tensors.path().string()));
}

void build_by_architecture(const Config& config, Builder& builder) {
  const JsonField field = config.json["architecture"];
  const std::string name = lower_case(field.string().substr(0, field.string().find('.')));
  if (!config.json["pretrained_cfg"].present())
    builder.advice = fmt::format("check --arch {}, and any --labels", printable(name));
  if (!build_named_resnet(name, config, builder)) {
    const bool is_vit = build_named_vit(name, config, builder);
    if (!is_vit && !build_named_mobile(name, config, builder) && !build_named_convnext(name, config, builder))
      field.refuse(
          fmt::format("is {}, which is not supported; supported: timm's and torchvision's ResNet, ResNeXt, "
                      "MobileNetV2 and V3, "
                      "EfficientNet, ConvNeXt and ViT, by names such as resnet50d, mobilenet_v3_large or "
                      "vit_base_patch16_224",
                      quote(field.string())));
    check_arguments(config.json, is_vit ? "token" : "avg");
  }
  builder.require_all_used();
}

}  // namespace zubda::encoders
