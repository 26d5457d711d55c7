#include "encoders/graph/config.h"

#include <algorithm>

#include "base/error.h"
#include "base/words.h"
#include "encoders/graph/families.h"
#include "models/families/common_fields.h"
#include "store/weight_files.h"

namespace zubda::encoders {
namespace {

struct Family {
  std::string_view model_type;
  bool takes_images;
  void (*build)(const Config& config, Builder& builder);
};

constexpr Family kFamilies[] = {
    {"bert", false, build_bert},           {"distilbert", false, build_distilbert},
    {"mpnet", false, build_mpnet},         {"roberta", false, build_roberta},
    {"xlm-roberta", false, build_roberta}, {"resnet", true, build_resnet},
    {"timm", true, build_timm_resnet},     {"vit", true, build_vit}};

const Family* family_of(const JsonField& config) {
  const std::string type = config["pretrained_cfg"].present() ? "timm" : config["model_type"].string_or("");
  const Family* found = std::ranges::find(kFamilies, type, &Family::model_type);
  return found == std::end(kFamilies) ? nullptr : found;
}

void read_labels(const JsonField& config, Config& model) {
  const JsonField listed = config["label_names"].or_else(config["pretrained_cfg"]["label_names"]);
  const JsonField mapped = listed.is<Json::Object>() ? listed : config["id2label"];
  const size_t count = model.family != "timm" && mapped.present()
                           ? mapped.object().size()
                           : config["model_args"]["num_classes"]
                                 .or_else(config["num_classes"])
                                 .or_else(config["pretrained_cfg"]["num_classes"])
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
  const std::string problem = config["problem_type"].string_or("single_label_classification");
  model.regresses = problem == "regression";
  const bool single = problem == "single_label_classification";
  if (!single && !model.regresses && problem != "multi_label_classification")
    config["problem_type"].refuse(
        "must be regression, single_label_classification or multi_label_classification");
  model.exclusive = count > 1 && single;
  model.scoring = model.regresses ? Scoring::kNone : model.exclusive ? Scoring::kSoftmax : Scoring::kSigmoid;
}

/// Code that comes with a model replaces that of transformers, which is what the families here follow.
void refuse_own_code(const JsonField& classes) {
  for (const Json::Member& member : classes.present() ? classes.object() : Json::Object()) {
    if (member.first.starts_with("AutoModel"))
      classes[member.first].refuse("names the model's own code, which is not run and may give other results");
  }
}

}  // namespace

bool Config::describes(const ModelSource& source) try {
  return family_of(source.config()) != nullptr;
} catch (const Error&) {
  return false;
}

Config Config::load(const ModelSource& source) {
  const JsonField& config = source.config();
  Config model;
  model.folder = model_folder(source.path());
  model.json = config;
  const Family* family = family_of(config);
  if (family == nullptr) {
    config["model_type"].refuse(
        fmt::format("is {}, which is not a supported classifier or text encoder; supported: bert, "
                    "distilbert, mpnet, resnet, roberta, vit, xlm-roberta, and timm's ResNets",
                    quote(config["model_type"].string_or(""))));
  }
  refuse_if_set(config["quantization_config"]);
  refuse_own_code(config["auto_map"]);
  if (config["pruned_heads"].present() && !config["pruned_heads"].object().empty())
    config["pruned_heads"].refuse("is not supported; use the model as it was before pruning");
  model.family = family->model_type;
  const JsonField architectures = config["architectures"];
  const std::string architecture =
      architectures.present() && !architectures.array().empty() ? architectures.items()[0].string() : "";
  if (model.family == "timm" || architecture.ends_with("ForSequenceClassification") ||
      architecture.ends_with("ForImageClassification"))
    read_labels(config, model);
  if (family->takes_images)
    model.image = model.family == "timm" ? read_timm_preparation(config["pretrained_cfg"])
                                         : read_preparation(source, model.family == "resnet");
  const bool is_embedder = !family->takes_images && read_text_settings(source, model);
  if (!model.classifies && !is_embedder && !architecture.ends_with("Model")) model.other_head = architecture;
  return model;
}

void Config::find_other_head(const ModelSource& source) {
  if (classifies || json["architectures"].present() || source.has("modules.json")) return;
  for (const char* name :
       {"classifier.weight", "classifier.1.weight", "classifier.out_proj.weight", "qa_outputs.weight",
        "cls.predictions.bias", "lm_head.bias", "vocab_projector.bias"}) {
    if (source.tensors().find(name)) other_head = name;
  }
}

void Config::require_whole(std::string_view command) const {
  if (other_head.empty()) return;
  fail(
      "{} would leave out the head of {} ({}): only heads that label a whole input are supported. For the "
      "encoder alone, save it with AutoModel.from_pretrained(model).save_pretrained(folder)",
      command, folder.string(), quote(other_head));
}

Graph Config::build(const ModelTensors& tensors) const {
  Builder builder(tensors);
  if (image) {
    const Shape shape = {.height = image->height, .width = image->width};
    builder.add({.op = Op::kPixels, .gain = image->gain, .bias = image->bias, .shape = shape});
  }
  std::ranges::find(kFamilies, family, &Family::model_type)->build(*this, builder);
  return std::move(builder.graph);
}

}  // namespace zubda::encoders
