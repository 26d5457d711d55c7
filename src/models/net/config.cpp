#include "models/net/config.h"

#include <algorithm>

#include "base/error.h"
#include "base/words.h"
#include "models/families/common_fields.h"
#include "models/net/families.h"
#include "store/support_files.h"

namespace zubda::net {
namespace {

struct Family {
  std::string_view model_type;
  bool takes_images;
  void (*build)(const Config& config, Builder& builder);
};

constexpr Family kFamilies[] = {{"bert", false, build_bert},       {"distilbert", false, build_distilbert},
                                {"roberta", false, build_roberta}, {"resnet", true, build_resnet},
                                {"timm", true, build_timm_resnet}, {"vit", true, build_vit}};

const Family* family_of(const JsonField& config) {
  const std::string type = config["pretrained_cfg"].present() ? "timm" : config["model_type"].string_or("");
  const Family* found = std::ranges::find(kFamilies, type, &Family::model_type);
  return found == std::end(kFamilies) ? nullptr : found;
}

void read_labels(const JsonField& config, Config& model) {
  const JsonField listed = config["label_names"];
  const JsonField mapped = listed.is<Json::Object>() ? listed : config["id2label"];
  const size_t count = model.family != "timm" && mapped.present()
                           ? mapped.object().size()
                           : config["num_classes"]
                                 .or_else(config["num_labels"])
                                 .integer_or(model.family == "timm" ? 1000 : 2, 0, kMaxChannels);
  for (size_t label = 0; label < count; ++label) model.labels.push_back(std::to_string(label));
  if (listed.is<Json::Array>()) {
    if (listed.array().size() != count)
      listed.refuse(fmt::format("must have a name for each of the {} classes", count));
    std::ranges::transform(listed.items(), model.labels.begin(), &JsonField::string);
  }
  for (const auto& [key, name] : mapped.present() ? mapped.object() : Json::Object()) {
    const double label = to_number(key).value_or(-1);
    if (label < 0 || label >= static_cast<double>(count))
      mapped.refuse(
          fmt::format("has the key {}, but its classes are numbered from 0 to {}", quote(key), count - 1));
    const auto* text = name.get_if<std::string>();
    model.labels[static_cast<size_t>(label)] = text != nullptr ? *text : name.dump();
  }
  model.classifies = count != 0;
  model.regresses = config["problem_type"].string_or("") == "regression";
  model.exclusive = count > 1 && config["problem_type"].string_or("single_label_classification") ==
                                     "single_label_classification";
}

Op read_pooling(const Path& file) {
  const Json json = Json::load(file);
  const JsonField settings(json, file.string());
  std::string mode =
      settings["pooling_mode"].is<Json::Array>() ? "several" : settings["pooling_mode"].string_or("");
  for (const auto& [key, value] : settings.object()) {
    if (key.starts_with("pooling_mode_") && settings[key].boolean_or(false)) mode += key.substr(13);
  }
  if (mode == "mean" || mode == "mean_tokens") return Op::kMean;
  if (mode == "cls" || mode == "cls_token") return Op::kFirst;
  if (mode == "max" || mode == "max_tokens") return Op::kMax;
  fail("{} asks for the pooling {}; supported: one of mean, cls and max", file.string(), quote(mode));
}

/// The files of sentence-transformers.
void read_text_settings(Config& model) {
  const auto limit_by = [&](const char* file, const char* key) {
    Json json = Json::load_if_there(model.folder / file);
    const JsonField limit = JsonField(json, (model.folder / file).string())[key];
    if (limit.number_or(3) < 3) limit.refuse("leaves no room for text; raise it");
    model.most_tokens = static_cast<size_t>(
        std::min<double>(limit.number_or(static_cast<double>(model.most_tokens)), kMaxTokens));
    return json;
  };
  limit_by("tokenizer_config.json", "model_max_length");
  if (model.classifies) return;
  const Json sentence = limit_by("sentence_bert_config.json", "max_seq_length");
  refuse_if_set(JsonField(sentence, (model.folder / "sentence_bert_config.json").string())["do_lower_case"]);
  model.pooling = Op::kMean;
  const Json json = Json::load_if_there(model.folder / "modules.json");
  if (json.is_null()) return;
  for (const JsonField& module : JsonField(json, (model.folder / "modules.json").string()).items()) {
    const std::string& type = module["type"].string();
    if (type.ends_with(".Pooling") && module["path"].string() == kPoolingFolder) {
      model.pooling = read_pooling(model.folder / kPoolingConfig);
    } else if (type.ends_with(".Normalize")) {
      model.unit_length = true;
    } else if (!type.ends_with(".Transformer")) {
      module["type"].refuse(
          fmt::format("is {}; supported: a Transformer, then Pooling, then Normalize", quote(type)));
    }
  }
}

}  // namespace

bool Config::describes(const Path& folder) try {
  const Json json = Json::load(folder / "config.json");
  return family_of({json, ""}) != nullptr;
} catch (const Error&) {
  return false;
}

Config Config::load(const Path& folder) {
  std::error_code missing;
  if (!exists(folder / "config.json", missing))
    fail("{} has no config.json; give the model's whole folder", folder.string());
  if (exists(folder / "adapter_config.json", missing))
    fail("{} holds an adapter, which would not be applied; merge it into its base model first",
         folder.string());
  Config model;
  model.folder = folder;
  model.json = Json::load(folder / "config.json");
  const JsonField config = model.field();
  const Family* family = family_of(config);
  if (family == nullptr) {
    config["model_type"].refuse(
        fmt::format("is {}, which is not a supported classifier or text encoder; supported: bert, "
                    "distilbert, resnet, roberta, vit, and timm's ResNets",
                    quote(config["model_type"].string_or(""))));
  }
  refuse_if_set(config["quantization_config"]);
  model.family = family->model_type;
  const JsonField architectures = config["architectures"];
  const std::string architecture =
      architectures.present() && !architectures.array().empty() ? architectures.items()[0].string() : "";
  if (model.family == "timm" || architecture.ends_with("ForSequenceClassification") ||
      architecture.ends_with("ForImageClassification"))
    read_labels(config, model);
  if (!family->takes_images) {
    read_text_settings(model);
  } else {
    model.image = model.family == "timm" ? read_timm_preparation(config["pretrained_cfg"])
                                         : read_preparation(folder, model.family == "resnet");
  }
  return model;
}

Graph Config::build(const ModelTensors& tensors) const {
  Builder builder(tensors);
  if (image)
    builder.add({.op = Op::kPixels,
                 .gain = image->gain,
                 .bias = image->bias,
                 .shape = {.height = image->height, .width = image->width}});
  std::ranges::find(kFamilies, family, &Family::model_type)->build(*this, builder);
  return std::move(builder.graph);
}

}  // namespace zubda::net
