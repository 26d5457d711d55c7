#include "encoders/graph/description.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/table_file.h"
#include "base/text_file.h"
#include "base/words.h"
#include "encoders/graph/families.h"
#include "encoders/graph/imagenet.h"
#include "encoders/onnx/import.h"

namespace zubda::encoders {
namespace {

constexpr size_t kMaxLabelFileBytes = 16 << 20;

void set_member(Json::Object& object, const std::string& key, Json value) {
  std::erase_if(object, [&](const Json::Member& member) { return member.first == key; });
  object.emplace_back(key, std::move(value));
}

/// "224", or "224x320" for a height and a width.
Json parse_sides(std::string_view flag, const std::string& text) {
  Json::Array sides;
  const std::string lower = lower_case(text);
  for (const std::string_view part : split(lower, lower.find(',') != std::string::npos ? ',' : 'x')) {
    const size_t side = parse_as<size_t>(trim(part)).value_or(0);
    if (side < 1 || side > kMaxImageSide || sides.size() == 2)
      fail_usage("{} {} must be a side of 1 to {} pixels, or HEIGHTxWIDTH", flag, printable(text),
                 kMaxImageSide);
    sides.emplace_back(side);
  }
  return sides.size() == 1 ? sides[0] : sides;
}

Json parse_colours(std::string_view flag, std::string text) {
  std::erase_if(text,
                [](char mark) { return std::string_view("[]()").find(mark) != std::string_view::npos; });
  const std::vector<std::string_view> parts = split(text, ',');
  Json::Array colours;
  for (const std::string_view part : parts) {
    const double value = to_number(trim(part)).value_or(-1);
    if (value < 0 || value > 1 || (parts.size() != 1 && parts.size() != 3))
      fail_usage(
          "{} {} must be one number, or three with commas between them, for colours that run from 0 to 1",
          flag, printable(text));
    colours.emplace_back(value);
  }
  return colours.size() == 1 ? colours[0] : colours;
}

/// A list of names; or an object from numbers to names, or from names to numbers, as ImageFolder's
/// class_to_idx.
Json labels_in(const JsonField& json) {
  if (json.is<Json::Array>()) return json.json();
  const JsonField listed = json["id2label"].or_else(json["class_to_idx"]).or_else(json);
  Json::Array names(listed.object().size());
  for (const auto& [key, value] : listed.object()) {
    const auto* number = value.get_if<int64_t>();
    const size_t place = number != nullptr ? *number : parse_as<size_t>(key).value_or(SIZE_MAX);
    if (place >= names.size() || !names[place].is_null())
      listed.refuse(fmt::format("must number its labels from 0 to {}, each once", names.size() - 1));
    // Keras's imagenet_class_index.json has an id and a name for each.
    const auto* pair = value.get_if<Json::Array>();
    names[place] = number != nullptr ? Json(key) : pair != nullptr && !pair->empty() ? pair->back() : value;
  }
  return names;
}

/// Rows of a number and a name, in any order and perhaps under a header. Nothing if they are not such.
std::optional<Json> numbered_labels(std::span<const std::vector<std::string>> rows) {
  const auto number_of = [](const std::vector<std::string>& row) {
    return row.size() == 2 ? parse_as<size_t>(trim(row[0])) : std::nullopt;
  };
  if (rows.size() > 1 && rows[0].size() == 2 && !number_of(rows[0])) rows = rows.subspan(1);
  Json::Array names(rows.size());
  for (const std::vector<std::string>& row : rows) {
    const size_t place = number_of(row).value_or(SIZE_MAX);
    if (place >= names.size() || !names[place].is_null()) return std::nullopt;
    names[place] = Json(trim(row[1]));
  }
  return Json(std::move(names));
}

Json read_label_file(const std::string& given) {
  if (std::error_code ignored; given == "imagenet" && !is_regular_file(Path(given), ignored))
    return Json::Array(ImageNet::classes().names.begin(), ImageNet::classes().names.end());
  const std::string text = normalize_line_ends(read_text_file(given, kMaxLabelFileBytes));
  const std::string extension = lower_case(Path(given).extension().string());
  if (extension == ".json" || trim(text).starts_with('{') || trim(text).starts_with("[\"") ||
      text.starts_with("[\n"))
    return labels_in(JsonField::owning(Json::parse(text, given), given));
  Json::Array names;
  std::vector<std::vector<std::string>> rows;
  if (extension == ".csv" || extension == ".tsv") {
    for (TableRow& row : parse_table(text, ',', given)) {
      std::erase_if(row.cells, [](const std::string& cell) { return trim(cell).empty(); });
      if (row.cells.empty()) continue;
      names.emplace_back(trim(fmt::format("{}", fmt::join(row.cells, ","))));
      rows.push_back(std::move(row.cells));
    }
  } else {
    for (std::string_view line : split(text, '\n')) {
      if ((line = trim(line)).empty()) continue;
      names.emplace_back(line);
      const size_t mark = line.find_first_of(",;:\t");
      rows.emplace_back(1, std::string(line.substr(0, mark)));
      if (mark != std::string::npos) rows.back().emplace_back(line.substr(mark + 1));
    }
  }
  if (names.empty())
    fail("--labels {} is empty; write one name on each line, in the order of the model's outputs",
         printable(given));
  return numbered_labels(rows).value_or(Json(std::move(names)));
}

void set_labels(Json::Object& config, Json names) {
  std::erase_if(config, [](const Json::Member& member) {
    return member.first == "id2label" || member.first == "label2id";
  });
  set_member(config, "label_names", std::move(names));
}

void add_onnx_facts(const onnx::ModelFile& file, Json::Object& config) {
  const std::string name = printable(file.path.string()) + "'s metadata";
  const auto said = [&](const char* key) { return file.metadata.contains(key) ? file.metadata.at(key) : ""; };
  set_member(config, "imported_from", "onnx");
  if (!said("labels").empty())
    set_labels(config, labels_in(JsonField::owning(Json::parse(said("labels"), name), name)));
  if (!said("preprocessing").empty())
    set_member(config, "preprocessing", Json::parse(said("preprocessing"), name));
  if (file.takes_images() && Json(config).find("preprocessing") == nullptr)
    set_member(config, "preprocessing", Json::Object());
  const std::optional<Scoring> scoring =
      kScoringNames.find(said("scores")) ? kScoringNames.find(said("scores")) : onnx::own_scoring(file);
  if (scoring)
    set_member(config, "problem_type",
               scoring == Scoring::kSoftmax ? "single_label_classification"
               : scoring == Scoring::kNone  ? "regression"
                                            : "multi_label_classification");
  if (file.result() == "start_logits")
    set_member(config, "architectures", Json::Array{"ForQuestionAnswering"});
  Json::Object text;
  if (!said("prompt").empty()) text.emplace_back("prompt", said("prompt"));
  if (said("do_lower_case") == "true") text.emplace_back("do_lower_case", true);
  if (const auto length = parse_as<size_t>(said("max_seq_length")))
    text.emplace_back("max_seq_length", *length);
  if (!text.empty()) set_member(config, "text_preprocessing", text);
}

void add_preprocessing(const Description& given, Json::Object& config) {
  const JsonField known = JsonField::owning(config, "config.json")["preprocessing"];
  Json::Object steps = known.present() ? known.object() : Json::Object();
  if (!given.preprocess.empty())
    steps = {{"resize", 256},
             {"crop", 224},
             {"interpolation", "bilinear"},
             {"mean", Json::Array{0.485, 0.456, 0.406}},
             {"std", Json::Array{0.229, 0.224, 0.225}}};
  if (!given.resize.empty()) set_member(steps, "resize", parse_sides("--resize", given.resize));
  if (!given.resize.empty() && parse_sides("--resize", given.resize).get_if<Json::Array>() != nullptr)
    set_member(steps, "crop", {});
  if (!given.crop.empty()) set_member(steps, "crop", parse_sides("--crop", given.crop));
  if (!given.mean.empty()) set_member(steps, "mean", parse_colours("--mean", given.mean));
  if (!given.std.empty()) set_member(steps, "std", parse_colours("--std", given.std));
  if (!given.interpolation.empty()) set_member(steps, "interpolation", given.interpolation);
  if (!steps.empty() || Json(config).find("architecture") != nullptr)
    set_member(config, "preprocessing", steps);
}

}  // namespace

JsonField described_config(const ModelSource& source, const Description& description) {
  const std::optional<Path> onnx_file = onnx::find_file(source.path());
  const bool has_config = source.has("config.json") || source.has("adapter_config.json");
  if (has_config && !onnx_file && description.empty()) return source.config();
  Json::Object config = has_config ? source.config().object() : Json::Object();
  if (onnx_file) {
    if (!description.arch.empty())
      fail_usage("--arch is not for an ONNX file, which holds its own layers; leave it out");
    add_onnx_facts(onnx::ModelFile::read(*onnx_file), config);
  } else if (!description.arch.empty() || !has_config) {
    if (description.empty() && is_directory(source.path())) source.config();  // Says what a folder lacks.
    set_member(config, "architecture",
               description.arch.empty() ? architecture_by_names(source.tensors()) : description.arch);
  }
  if (!description.labels.empty()) set_labels(config, read_label_file(description.labels));
  add_preprocessing(description, config);
  return JsonField::owning(std::move(config), has_config && description.empty()
                                                  ? source.name_of("config.json")
                                                  : printable(source.path().string()) + "'s description");
}

}  // namespace zubda::encoders
