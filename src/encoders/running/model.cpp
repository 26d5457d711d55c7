#include "encoders/running/model.h"

#include <random>

#include "base/error.h"
#include "encoders/graph/graph_file.h"
#include "store/weight_files.h"

namespace zubda::encoders {
namespace {

/// A quantized graph holds some of the settings, and cannot follow a change to them. Names one that differs.
std::string_view changed_setting(const Config& config, const Graph& graph) {
  const Node& input = graph.nodes[0];
  if (graph.takes_images() != config.image.has_value()) return "kind of input";
  if ((graph.logits ? graph.shape_of(*graph.logits).channels : 0) != config.labels.size()) return "labels";
  if (const std::optional<ImagePreparation>& image = config.image) {
    if (image->height != input.shape.height || image->width != input.shape.width) return "input size";
    return image->first_node().gain != input.gain || image->first_node().bias != input.bias
               ? "mean, std or rescale_factor"
               : "";
  }
  if (config.family == "onnx") return "";  // Its own layers may pool.
  if (!graph.has(config.pooling)) return "pooling_mode";
  if (config.unit_length != graph.has(Op::kUnit)) return "Normalize module";
  const size_t positions = graph.nodes.size() > 1 ? graph.nodes[1].weights.rows : 0;
  return std::min(config.most_tokens, positions) > input.shape.height ? "max_seq_length or model_max_length"
                                                                      : "";
}

}  // namespace

Model Model::open(const ModelSource& source, const Description& description) {
  Model model = {Config::load(source, description), {}, {}};
  const Path& path = source.path();
  const Path integers = path == model.config.folder ? path / kIntegerFileName : path;
  if (integers.filename() == kIntegerFileName && source.has(kIntegerFileName)) {
    model.graph = read_graph(integers);
    if (!model.config.counts_labels || model.config.family == "onnx") model.config.follow(model.graph);
    if (const std::string_view setting = changed_setting(model.config, model.graph); !setting.empty())
      fail(
          "the configs in {} do not have the {} that it was quantized with; undo the change, or quantize "
          "again",
          source.name(), setting);
  } else {
    model.config.find_other_head(source);
    model.graph = model.config.build(source);
    model.config.follow(model.graph);
    if (const size_t width = model.graph.nodes.back().shape.channels;
        model.graph.logits && width != model.config.labels.size())
      fail("{} has {} outputs, but {} labels; give --labels, with a name for each", printable(path.string()),
           width, model.config.labels.size());
  }
  if (model.config.image) return model;
  model.text = std::make_shared<TextPreparation>(source, model.config, model.most_tokens());
  if (const size_t rows = model.graph.nodes[0].weights.rows; model.text->tokenizer().size() > rows) {
    fail("the tokenizer in {} has {} tokens, but the model only {}; take both from one model", source.name(),
         model.text->tokenizer().size(), rows);
  }
  return model;
}

Judged Model::judged() const {
  if (!graph.logits) return Judged::kFeatures;
  if (config.task != Task::kWholeInput) return config.task == Task::kTokens ? Judged::kTokens : Judged::kSpan;
  return config.exclusive                                ? Judged::kChoice
         : config.regresses || config.labels.size() == 1 ? Judged::kNumbers
                                                         : Judged::kSet;
}

Item Model::prepare(const Example& example, uint64_t memory_bytes) const try {
  if (!example.problem.empty()) return {.problem = example.problem};
  if (config.image) {
    if (example.text_pair) fail("it has a text_pair, but this model takes pictures");
    const images::Image image = example.holds_picture ? images::Image::decode(example.content, memory_bytes)
                                                      : images::Image::load(example.content, memory_bytes);
    return {config.image->apply(image.upright(), memory_bytes)};
  }
  if (example.text_pair && lost_token_types())
    fail("this quantized model lacks the token types that a text_pair needs; quantize the original again");
  TextPreparation::Tokens tokens = text->apply(example.content, example.text_pair, memory_bytes);
  if (tokens.ids.empty()) fail("it has no tokens");
  return {.ids = std::move(tokens.ids),
          .second_type = tokens.second_type,
          .cut = tokens.cut,
          .last_text = tokens.last_text};
} catch (const Interrupted&) {
  throw;
} catch (const Error& error) {
  return {.problem = error.what()};
}

std::vector<Item> Model::made_up_items(size_t count, size_t tokens) const {
  std::mt19937 random(1);
  std::vector<Item> items(count);
  for (Item& item : items) {
    item.pixels.resize(config.image ? 3 * graph.shape_of(0).rows() : 0);
    item.ids.resize(config.image ? 0 : tokens);
    for (uint8_t& colour : item.pixels) colour = static_cast<uint8_t>(random());
    for (TokenId& id : item.ids) id = static_cast<TokenId>(random() % graph.nodes[0].weights.rows);
  }
  return items;
}

}  // namespace zubda::encoders
