#include <fmt/format.h>

#include "base/error.h"
#include "base/units.h"
#include "encoders/graph/config.h"

namespace zubda::encoders {
namespace {

using Colours = std::array<double, 3>;
constexpr Colours kImageNetMean = {0.485, 0.456, 0.406};
constexpr Colours kImageNetDeviation = {0.229, 0.224, 0.225};
constexpr Colours kHalves = {0.5, 0.5, 0.5};

size_t read_side(const JsonField& field) { return field.integer(1, kMaxImageSide); }

Colours read_colours(const JsonField& field, const Colours& usual) {
  if (!field.present()) return usual;
  if (!field.is<Json::Array>()) return {field.number(), field.number(), field.number()};
  const std::vector<JsonField> items = field.items();
  if (items.size() != 3) field.refuse("must have three numbers: only colour pictures are supported");
  return {items[0].number(), items[1].number(), items[2].number()};
}

void set_colours(ImagePreparation& preparation, double scale, const Colours& mean, const Colours& deviation,
                 const JsonField& deviation_field) {
  if (!(std::ranges::min(deviation) > 1e-9)) deviation_field.refuse("must be above 0");
  preparation.rescale = scale;
  preparation.mean = mean;
  preparation.deviation = deviation;
}

void set_crop(ImagePreparation& preparation, const JsonField& field, double usual) {
  const double share = field.number_or(usual);
  if (!(share >= 0.1 && share <= 1)) field.refuse("must be from 0.1 to 1");
  preparation.scaled_height = static_cast<size_t>(static_cast<double>(preparation.height) / share);
  preparation.scaled_width = static_cast<size_t>(static_cast<double>(preparation.width) / share);
}

/// Cropping and padding follow the resizing, and change nothing if they are to the same size.
void refuse_other_sizes(const JsonField& settings, const ImagePreparation& preparation) {
  for (const auto& [step, key] :
       {std::pair("do_center_crop", "crop_size"), std::pair("do_pad", "pad_size")}) {
    const JsonField size = settings[key];
    if (!settings[step].boolean_or(false) || !size.present()) continue;
    if (read_side(size.is<Json::Object>() ? size["height"] : size) != preparation.height ||
        read_side(size.is<Json::Object>() ? size["width"] : size) != preparation.width)
      settings[step].refuse(
          fmt::format("is true with a {} that differs from size, which is not supported", key));
  }
}

images::Filter read_filter(const JsonField& field) {
  const std::string name = field.string_or("bicubic");
  if (name != "bicubic" && name != "bilinear") field.refuse("must be bilinear or bicubic");
  return name == "bilinear" ? images::Filter::kBilinear : images::Filter::kBicubic;
}

ImagePreparation read_timm_preparation(const JsonField& settings) {
  ImagePreparation preparation;
  const std::vector<JsonField> size = settings["input_size"].items();
  if (size.size() != 3 || size[0].number() != 3 || size[1].number() != size[2].number())
    settings["input_size"].refuse("must be three colours of a square, such as [3, 224, 224]");
  preparation.height = preparation.width = read_side(size[1]);
  set_crop(preparation, settings["crop_pct"], 0.875);
  const std::string mode = settings["crop_mode"].string_or("center");
  if (mode != "center" && mode != "squash") settings["crop_mode"].refuse("must be center or squash");
  preparation.keeps_shape = mode == "center";
  preparation.halves_to_even = true;
  preparation.filter = read_filter(settings["interpolation"]);
  set_colours(preparation, 1.0 / 255, read_colours(settings["mean"], kImageNetMean),
              read_colours(settings["std"], kImageNetDeviation), settings["std"]);
  return preparation;
}

void read_mobilenet_sizes(const JsonField& settings, ImagePreparation& preparation) {
  const JsonField size = settings["size"];
  const JsonField crop = settings["crop_size"];
  if (!settings["do_center_crop"].boolean_or(true))
    settings["do_center_crop"].refuse("is false, but pictures must be brought to one size");
  preparation.keeps_shape = true;
  preparation.scaled_height = preparation.scaled_width =
      size.present() ? read_side(size.is<Json::Object>() ? size["shortest_edge"] : size) : 256;
  preparation.height = crop.present() ? read_side(crop.is<Json::Object>() ? crop["height"] : crop) : 224;
  preparation.width = crop.is<Json::Object>() ? read_side(crop["width"]) : preparation.height;
}

void read_square_sizes(const JsonField& settings, bool crops, ImagePreparation& preparation) {
  const JsonField size = settings["size"];
  const auto side = [&](const char* key) {
    if (!size.present()) return size_t{crops ? 384U : 224U};
    return read_side(size.is<Json::Object>() ? size[crops ? "shortest_edge" : key] : size);
  };
  preparation.scaled_height = preparation.height = side("height");
  preparation.scaled_width = preparation.width = side("width");
  refuse_other_sizes(settings, preparation);
  if (!size.is<Json::Object>() && settings["default_to_square"].boolean_or(!crops) == crops)
    settings["default_to_square"].refuse("is not the processor's own value, which is not supported");
  preparation.keeps_shape = crops && preparation.height < 384;
  if (preparation.keeps_shape) set_crop(preparation, settings["crop_pct"], 0.875);
}

ImagePreparation read_processor(const ModelSource& source, const std::string& model_type) {
  if (!source.has("preprocessor_config.json"))
    fail("{} has no preprocessor_config.json; copy it there from the model's repository", source.name());
  const JsonField settings = source.json("preprocessor_config.json");
  const JsonField kind = settings["image_processor_type"].or_else(settings["feature_extractor_type"]);
  const std::string name = kind.string_or(model_type == "vit"            ? "ViT"
                                          : model_type == "mobilenet_v2" ? "MobileNetV2"
                                                                         : "ConvNext");
  const std::string maker =
      name.substr(0, std::min(name.find("ImageProcessor"), name.find("FeatureExtractor")));
  const bool crops = maker == "ConvNext";
  if (!crops && maker != "ViT" && maker != "MobileNetV2")
    kind.refuse(fmt::format("is {}; supported: those of ConvNext, MobileNetV2 and ViT", quote(name)));
  if (!settings["do_resize"].boolean_or(true))
    settings["do_resize"].refuse("is false, but pictures must be brought to one size");

  ImagePreparation preparation;
  maker == "MobileNetV2" ? read_mobilenet_sizes(settings, preparation)
                         : read_square_sizes(settings, crops, preparation);
  // Pillow's numbers for its filters.
  if (settings["resample"].integer_or(crops ? 3 : 2, 2, 3) == 2)
    preparation.filter = images::Filter::kBilinear;
  const bool normalizes = settings["do_normalize"].boolean_or(true);
  set_colours(preparation,
              settings["do_rescale"].boolean_or(true) ? settings["rescale_factor"].number_or(1.0 / 255) : 1,
              normalizes ? read_colours(settings["image_mean"], kHalves) : Colours{},
              normalizes ? read_colours(settings["image_std"], kHalves) : Colours{1, 1, 1},
              settings["image_std"]);
  return preparation;
}

/// A height and a width, or one side for both.
std::pair<size_t, size_t> read_sides(const JsonField& field) {
  const std::vector<JsonField> sides = field.one_or_many();
  if (sides.empty() || sides.size() > 2) field.refuse("must be a side, or a height and a width");
  return {sides.front().integer(1, 10 * kMaxImageSide), sides.back().integer(1, 10 * kMaxImageSide)};
}

void read_steps(const JsonField& steps, ImagePreparation& preparation) {
  if (const JsonField resize = steps["resize"]; resize.present()) {
    std::tie(preparation.scaled_height, preparation.scaled_width) = read_sides(resize);
    preparation.keeps_shape = !resize.is<Json::Array>();
    if (!preparation.keeps_shape) std::tie(preparation.height, preparation.width) = read_sides(resize);
  }
  if (steps["crop"].present()) std::tie(preparation.height, preparation.width) = read_sides(steps["crop"]);
  if (preparation.height > preparation.scaled_height || preparation.width > preparation.scaled_width)
    steps["crop"].refuse("is larger than the size that pictures are resized to; change --resize or --crop");
  if (const JsonField filter = steps["interpolation"]; filter.present())
    preparation.filter = read_filter(filter);
  preparation.halves_to_even = steps["crop_rounds_to_even"].boolean_or(preparation.halves_to_even);
  set_colours(preparation, steps["rescale"].number_or(preparation.rescale),
              read_colours(steps["mean"], preparation.mean),
              read_colours(steps["std"], preparation.deviation), steps["std"]);
}

}  // namespace

std::vector<uint8_t> ImagePreparation::apply(const images::ImageView& image, uint64_t memory_bytes) const {
  const size_t shorter = std::min(image.width, image.height);
  const auto cut = [&](size_t side, size_t scaled, size_t kept) {
    if (keeps_shape) scaled = scaled * side / shorter;
    const size_t margin = scaled - kept;
    return images::Cut{scaled, margin / 2 + (halves_to_even && margin % 4 == 3 ? 1 : 0), kept};
  };
  // Resizing keeps a narrow copy of every line.
  if (const uint64_t needed = 3 * image.height * (image.width + width); needed > memory_bytes)
    fail("it takes {} to resize, and the budget leaves {}; raise --ram, or scale it down",
         format_bytes(needed), format_bytes(memory_bytes));
  return images::resize(image, filter, cut(image.width, scaled_width, width),
                        cut(image.height, scaled_height, height));
}

Node ImagePreparation::first_node() const {
  Node node = {.op = Op::kPixels, .shape = {.height = height, .width = width}};
  for (size_t colour = 0; colour < 3; ++colour) {
    node.gain.push_back(static_cast<float>(rescale / deviation[colour]));
    node.bias.push_back(static_cast<float>(-mean[colour] / deviation[colour]));
  }
  return node;
}

Json ImagePreparation::describe() const {
  return Json::Object{
      {"resize", keeps_shape ? Json(scaled_height) : Json::Array{scaled_height, scaled_width}},
      {"interpolation", filter == images::Filter::kBilinear ? "bilinear" : "bicubic"},
      {"crop", Json::Array{height, width}},
      {"crop_rounds_to_even", halves_to_even},
      {"rescale", rescale},
      {"mean", Json::Array(mean.begin(), mean.end())},
      {"std", Json::Array(deviation.begin(), deviation.end())}};
}

ImagePreparation read_preparation(const ModelSource& source, const JsonField& config) {
  const JsonField steps = config["preprocessing"];
  std::vector<std::string> missing;
  for (const std::string key : {"resize", "crop", "interpolation", "mean", "std"}) {
    if (!steps[key].present() && !(key == "crop" && steps["resize"].is<Json::Array>()))
      missing.push_back("--" + key);
  }
  ImagePreparation preparation;
  if (missing.empty()) {
    preparation.halves_to_even = true;
  } else if (config["pretrained_cfg"].present()) {
    preparation = read_timm_preparation(config["pretrained_cfg"]);
  } else if (source.has("preprocessor_config.json") || !steps.present()) {
    preparation = read_processor(source, config["model_type"].string_or(""));
  } else {
    fail(
        "a step of preparing pictures for {} is unknown; also give {}, or --preprocess imagenet if it was "
        "trained so",
        printable(source.path().string()), fmt::join(missing, ", "));
  }
  read_steps(steps, preparation);
  return preparation;
}

}  // namespace zubda::encoders
