#include "encoders/graph/config.h"

#include <algorithm>

#include "base/error.h"
#include "base/words.h"
#include "encoders/graph/families.h"
#include "encoders/graph/imagenet.h"
#include "encoders/onnx/import.h"
#include "models/families/common_fields.h"
#include "store/weight_files.h"

namespace zubda::encoders {
namespace {

struct Family {
  std::string_view model_type;
  bool takes_images;
  void (*build)(const Config& config, Builder& builder);
};

constexpr Family kFamilies[] = {{"bert", false, build_bert},
                                {"distilbert", false, build_distilbert},
                                {"mpnet", false, build_mpnet},
                                {"roberta", false, build_roberta},
                                {"xlm-roberta", false, build_roberta},
                                {"qwen3", false, build_qwen3},
                                {"resnet", true, build_resnet},
                                {"convnext", true, build_convnext},
                                {"mobilenet_v2", true, build_mobilenet_v2},
                                {"timm", true, build_by_architecture},
                                {"vit", true, build_vit},
                                {"onnx", false, nullptr}};

const Family* family_of(const ModelSource& source, const JsonField& config) {
  const bool has_architecture = config["pretrained_cfg"].present() ||
                                (config["preprocessing"].present() && config["architecture"].present());
  const std::string type =
      config["imported_from"].string_or(has_architecture ? "timm" : config["model_type"].string_or(""));
  // Without the files of sentence-transformers, it is a language model.
  if (type == "qwen3" && !source.has("modules.json")) return nullptr;
  const Family* found = std::ranges::find(kFamilies, type, &Family::model_type);
  return found == std::end(kFamilies) ? nullptr : found;
}

void number_labels(Config& model, size_t count) {
  model.labels.clear();
  for (size_t label = 0; label < count; ++label) model.labels.push_back(std::to_string(label));
  const JsonField field = model.json["problem_type"];
  const std::string problem = field.string_or("single_label_classification");
  model.regresses = problem == "regression";
  const bool single = problem == "single_label_classification";
  if (!single && !model.regresses && problem != "multi_label_classification")
    field.refuse("must be regression, single_label_classification or multi_label_classification");
  model.exclusive = count > 1 && single;
  model.scoring = model.regresses ? Scoring::kNone : model.exclusive ? Scoring::kSoftmax : Scoring::kSigmoid;
}

void read_labels(const JsonField& config, Config& model) {
  const JsonField listed = config["label_names"].or_else(config["pretrained_cfg"]["label_names"]);
  const JsonField mapped = listed.is<Json::Object>() ? listed : config["id2label"];
  const JsonField number = config["model_args"]["num_classes"]
                               .or_else(config["num_classes"])
                               .or_else(config["pretrained_cfg"]["num_classes"])
                               .or_else(config["num_labels"]);
  const bool is_open = model.family == "timm" || model.family == "onnx";
  const size_t named = listed.is<Json::Array>() ? listed.array().size()
                       : mapped.present()       ? mapped.object().size()
                                                : 0;
  const size_t count = named != 0 && (!number.present() || (model.family != "timm" && mapped.present()))
                           ? named
                           : number.integer_or(is_open ? 0 : 2, 0, kMaxChannels);
  model.counts_labels = !is_open || named != 0 || number.present();
  number_labels(model, count);
  // As timm takes them.
  if (named == 0 && config["pretrained_cfg"].present() && count == ImageNet::classes().names.size())
    model.labels = ImageNet::classes().names;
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
  model.classifies = model.task == Task::kWholeInput && (count != 0 || !model.counts_labels);
}

/// Code that comes with a model replaces that of transformers, which is what the families here follow.
void refuse_own_code(const JsonField& classes) {
  for (const Json::Member& member : classes.present() ? classes.object() : Json::Object()) {
    if (member.first.starts_with("AutoModel"))
      classes[member.first].refuse("names the model's own code, which is not run and may give other results");
  }
}

}  // namespace

bool Config::describes(const ModelSource& source, const Description& description) try {
  if (!description.arch.empty() || onnx::find_file(source.path())) return true;
  return family_of(source, source.has("config.json") ? source.config() : described_config(source, {})) !=
         nullptr;
} catch (const Error&) {
  return !description.empty();
}

Config Config::load(const ModelSource& source, const Description& description) {
  const JsonField config = described_config(source, description);
  Config model;
  model.folder = model_folder(source.home());
  model.json = config;
  const Family* family = family_of(source, config);
  if (family == nullptr) {
    config["model_type"].refuse(
        fmt::format("is {}, which is not a supported classifier or text encoder; supported: bert, convnext, "
                    "distilbert, mobilenet_v2, mpnet, resnet, roberta, vit, xlm-roberta, qwen3 for "
                    "sentence-transformers, and what --arch names",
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
  const bool is_imported = model.family == "onnx";
  const bool takes_images = is_imported ? config["preprocessing"].present() : family->takes_images;
  if (!takes_images && config["preprocessing"].present())
    fail_usage("{} takes text; leave out the flags that prepare pictures", source.name());
  if (!takes_images && model.family != "qwen3" && architecture.ends_with("ForTokenClassification"))
    model.task = Task::kTokens;
  if (!takes_images && model.family != "qwen3" && architecture.ends_with("ForQuestionAnswering")) {
    model.task = Task::kAnswers;
    model.labels = {"start", "end"};
  } else if (model.family == "timm" || model.task == Task::kTokens ||
             architecture.ends_with("ForSequenceClassification") ||
             architecture.ends_with("ForImageClassification") ||
             (is_imported && !source.has("modules.json"))) {
    read_labels(config, model);
  }
  if (takes_images) model.image = read_preparation(source, config);
  if (is_imported) model.pooling = Op::kMean;
  const bool is_embedder = !takes_images && read_text_settings(source, model);
  if (model.labels.empty() && !is_imported && model.family != "timm" && !is_embedder &&
      !architecture.ends_with("Model"))
    model.other_head = architecture;
  return model;
}

void Config::follow(const Graph& graph) {
  const size_t count = graph.logits ? graph.shape_of(*graph.logits).channels : 0;
  if (!counts_labels || (family == "onnx" && count == 0)) number_labels(*this, count);
  counts_labels = true;
  const bool labels_tokens = graph.logits && graph.shape_of(*graph.logits).kind == Shape::Kind::kTokens;
  task = !labels_tokens ? Task::kWholeInput : task == Task::kAnswers ? task : Task::kTokens;
  classifies = count != 0 && !labels_tokens;
}

bool Config::names_its_labels() const {
  for (size_t label = 0; label < labels.size(); ++label) {
    if (labels[label] != std::to_string(label) && labels[label] != fmt::format("LABEL_{}", label))
      return true;
  }
  return false;
}

std::map<std::string, std::string> Config::metadata(const Graph& graph) const {
  std::map<std::string, std::string> facts;
  if (image) facts["preprocessing"] = image->describe().dump();
  if (!image) facts["max_seq_length"] = std::to_string(std::min(graph.shape_of(0).height, most_tokens));
  if (!prompt.empty()) facts["prompt"] = prompt;
  if (lower_case) facts["do_lower_case"] = "true";
  if (!graph.logits || task == Task::kAnswers) return facts;
  facts["scores"] = kScoringNames.of(scoring);
  facts["labels"] = Json(Json::Array(labels.begin(), labels.end())).dump();
  return facts;
}

void Config::find_other_head(const ModelSource& source) {
  if (classifies || family == "onnx" || family == "timm" || json["architectures"].present() ||
      source.has("modules.json"))
    return;
  for (const char* name :
       {"classifier.weight", "classifier.1.weight", "classifier.out_proj.weight", "qa_outputs.weight",
        "cls.predictions.bias", "lm_head.bias", "vocab_projector.bias"}) {
    if (source.tensors().find(name)) other_head = name;
  }
}

void Config::require_whole(std::string_view command) const {
  if (other_head.empty()) return;
  fail(
      "{} would leave out the head of {} ({}): Zubda does not run that kind of head. For the "
      "encoder alone, save it with AutoModel.from_pretrained(model).save_pretrained(folder)",
      command, folder.string(), quote(other_head));
}

Graph Config::build(const ModelSource& source) const {
  if (family == "onnx") {
    const std::optional<Path> file = onnx::find_file(source.path());
    if (!file)
      fail("{} has no ONNX file, though its config.json says imported_from; give the file itself",
           source.name());
    return onnx::import_graph(onnx::ModelFile::read(*file), *this);
  }
  Builder builder(source.tensors());
  if (image) builder.add(image->first_node());
  std::ranges::find(kFamilies, family, &Family::model_type)->build(*this, builder);
  return std::move(builder.graph);
}

}  // namespace zubda::encoders
