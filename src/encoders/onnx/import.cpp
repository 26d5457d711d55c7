#include "encoders/onnx/import.h"

#include <fmt/format.h>

#include <set>

#include "base/error.h"
#include "base/interrupt.h"
#include "encoders/onnx/flow.h"

// The file's operations are followed once, for one batch of one length with no padding. Whatever does not
// depend on the pixels or the tokens, such as shapes, masks and positions, is then a constant.
namespace zubda::encoders::onnx {
namespace {

using Meaning = Value::Meaning;

/// For a free length, the longest of these that the model takes. The first two show all of a bias by
/// distance.
constexpr int64_t kTriedLengths[] = {211, 127, 61, 13, 5};
constexpr int64_t kCheckedLength = 3;
constexpr int64_t kMaxFileItems = 4096;
constexpr uint64_t kMaxFoldedValues = 1 << 29;

bool names_a_vector(const std::string& output) {
  return std::ranges::any_of(std::array{"embedding", "hidden", "feature"},
                             [&](const char* word) { return output.find(word) != std::string::npos; });
}

std::string logits_name(const ModelFile& file) {
  return own_scoring(file) ? file.maker_of(file.result())->inputs[0] : file.result();
}

/// Those that the result needs, in order.
std::vector<const Operation*> needed_operations(const ModelFile& file) {
  std::set<std::string> wanted = {logits_name(file)};
  std::vector<const Operation*> needed;
  std::set<std::string> unsupported;
  for (auto next = file.operations.rbegin(); next != file.operations.rend(); ++next) {
    if (std::ranges::none_of(next->outputs,
                             [&](const std::string& name) { return !name.empty() && wanted.contains(name); }))
      continue;
    wanted.insert(next->inputs.begin(), next->inputs.end());
    needed.push_back(&*next);
    if (!can_fold(*next) && !is_layer(*next)) unsupported.insert(printable(next->type));
  }
  const bool is_quantized = std::ranges::any_of(
      unsupported, [](const std::string& type) { return type.find("uantize") != std::string::npos; });
  if (!unsupported.empty())
    fail("it has operators that are not supported: {}{}", fmt::join(unsupported, ", "),
         is_quantized ? ". It is quantized already" : "");
  std::ranges::reverse(needed);
  return needed;
}

/// Drops the far ends of a table by distance that repeat what is nearer. Returns the reach that is left.
size_t trim_distances(Node& node) {
  const size_t all = node.bias.size() / node.heads;
  size_t cut = all / 2;
  for (size_t at = 0; at < node.bias.size(); at += all) {
    const std::span<const float> own = std::span(node.bias).subspan(at, all);
    size_t same = 0;
    while (same < cut && own[same + 1] == own.front() && own[all - same - 2] == own.back()) ++same;
    cut = same;
  }
  std::vector<float> kept;
  for (size_t at = 0; at < node.bias.size(); at += all)
    kept.insert(kept.end(), &node.bias[at + cut], node.bias.data() + at + all - cut);
  node.bias = std::move(kept);
  return all / 2 - cut;
}

class Importer {
 public:
  Importer(const ModelFile& file, const Config& config, int64_t tokens)
      : file_(file), config_(config), tokens_(tokens) {
    items_ = std::max<int64_t>(file.inputs[0].shape.empty() ? 1 : file.inputs[0].shape[0], 1);
    if (items_ > kMaxFileItems) fail("its batch is larger than {}", kMaxFileItems);
    for (const auto& [name, constant] : file.constants) values_[name] = {constant};
    config.image ? add_picture(*config.image) : add_text();
  }

  Graph run(std::span<const Operation* const> operations, size_t most_tokens) {
    std::map<std::string, const Operation*> last_reader;
    for (const Operation* operation : operations) {
      for (const std::string& name : operation->inputs) last_reader[name] = operation;
    }
    for (const Operation* operation : operations) {
      throw_if_interrupted();
      try {
        apply(*operation);
      } catch (const Error& error) {
        fail("its {} {} {}", operation->type,
             quote(operation->name.empty() ? operation->outputs[0] : operation->name), error.what());
      }
      for (const std::string& name : operation->inputs) {
        if (last_reader[name] == operation) values_.erase(name);
      }
    }
    Graph graph = finish(values_[logits_name(file_)], most_tokens);
    bool is_bounded = false;
    for (Node& node : graph.nodes) {
      if (node.op != Op::kAttend || node.bias.empty()) continue;
      const auto reach = static_cast<int64_t>(trim_distances(node));
      is_bounded |= reach > 1 && (tokens_ < kTriedLengths[1] || 4 * reach > 3 * tokens_);
    }
    // Nothing shows what such a bias is at a greater distance.
    return graph.rebuilt([&](Graph& made, Node node, size_t /*index*/) {
      if (is_bounded && node.op == Op::kEmbed)
        node.shape.height = std::min<size_t>(node.shape.height, tokens_);
      return made.add(std::move(node));
    });
  }

 private:
  FlowCall call_for(const Operation& operation) {
    return {{operation, {}}, {}, composer_, items_, !config_.image && file_.inputs[0].shape.back() != 0};
  }

  void add_picture(const ImagePreparation& image) {
    const Dims& shape = file_.inputs[0].shape;
    if (file_.inputs.size() != 1 || shape.size() != 4 || (shape[1] != 3 && shape[1] != 0))
      fail("it must take one input of [batch, 3, height, width]");
    if ((shape[2] != 0 && shape[2] != static_cast<int64_t>(image.height)) ||
        (shape[3] != 0 && shape[3] != static_cast<int64_t>(image.width)))
      fail("it takes pictures of {}x{}, but they are prepared as {}x{}, which --resize and --crop change",
           shape[2], shape[3], image.height, image.width);
    const Operation none = {};
    values_[file_.inputs[0].name] = value_of(call_for(none).as_maps(composer_.add(image.first_node())));
  }

  void add_text() {
    constexpr double kSomeToken = 7;  // No tokenizer pads with it.
    for (const Input& input : file_.inputs) {
      const auto says = [&](const char* word) { return input.name.find(word) != std::string::npos; };
      const Meaning meaning = says("mask")                      ? Meaning::kItself
                              : says("type") || says("segment") ? Meaning::kTypes
                                                                : Meaning::kIds;
      if (input.shape.size() != 2 ||
          (meaning == Meaning::kIds && &input != file_.inputs.data() && input.name != "input_ids"))
        fail("its input {} is none of input_ids, attention_mask and token_type_ids, each of [batch, tokens]",
             quote(input.name));
      const double value = meaning == Meaning::kIds ? kSomeToken : meaning == Meaning::kTypes ? 0 : 1;
      values_[input.name] = {.constant = Constant::filled({items_, tokens_}, value, true),
                             .meaning = meaning,
                             .masking = says("mask") ? Masking::kMasked : Masking::kNone};
    }
  }

  void apply(const Operation& operation) {
    FlowCall call = call_for(operation);
    for (const std::string& name : operation.inputs) {
      if (!name.empty() && !values_.contains(name))
        fail("reads {} before anything has made it, as in a cycle", quote(name));
      Value* value = call.values.emplace_back(name.empty() ? nullptr : &values_.at(name));
      call.inputs.push_back(value != nullptr ? &value->constant : nullptr);
    }
    const bool reads_shape =
        operation.type == "Shape" || (operation.type == "CastLike" && call.flow(0) == nullptr);
    const bool has_flow = !reads_shape && std::ranges::any_of(call.values, [](const Value* value) {
      return value != nullptr && value->flow;
    });
    std::vector<Value> results;
    for (size_t output = 0;
         output < (operation.type == "Split" ? std::min<size_t>(operation.outputs.size(), 64) : 1);
         ++output) {
      results.push_back(!has_flow                ? follow_constants(call, output)
                        : function_of(operation) ? apply_function(call)
                                                 : apply_layer(call, output));
      for (const Value* input : call.values) {
        if (input == nullptr || has_flow || reads_shape || input->masking == Masking::kNone) continue;
        results.back().masking =
            std::max({results.back().masking, input->masking,
                      operation.type == "ReduceSum" ? Masking::kCounted : Masking::kMasked});
      }
      if (!has_flow && !results.back().constant.only_value &&
          (folded_ += std::min<uint64_t>(results.back().constant.count(), 1 << 21)) > kMaxFoldedValues)
        fail("brings the constants that are worked out to more than {} values", kMaxFoldedValues);
    }
    for (size_t output = 0; output < results.size(); ++output)
      values_[operation.outputs[output]] = std::move(results[output]);
  }

  /// The rows of a table, for tokens, token types or places.
  std::optional<Value> look_up(const FlowCall& call) {
    const Constant& indices = call.at(1);
    const Dims& shape = call.at(0).shape;
    if (config_.image || shape.size() != 2 || call.at(0).whole || call.operation.integer("axis", 0) != 0 ||
        indices.shape.empty() || indices.shape.back() != tokens_ ||
        indices.count() > static_cast<size_t>(items_ * tokens_))
      return std::nullopt;
    const Weights table = call.at(0).rows(shape[1]);
    if (call.values[1]->meaning == Meaning::kIds) {
      if (!composer_.empty()) fail("looks up the tokens a second time, which is not supported");
      return value_of(call.as_tokens(composer_.add({.op = Op::kEmbed,
                                                    .name = call.operation.inputs[0],
                                                    .weights = table,
                                                    .shape = {.height = static_cast<size_t>(tokens_)}})));
    }
    Value rows = {fold(call, 0), {}, Meaning::kTable};
    const Dims places = indices.integers();
    const size_t first = axis_in(places.at(0), table.rows);
    if (indices.uniform()) {
      rows.table = repeated_row(table.read(first, 1).values);
      if (call.values[1]->meaning != Meaning::kTypes || table.rows < 2) return rows;
      rows.second_type = table.read(1, 1).values;
      std::ranges::transform(rows.second_type, table.read(0, 1).values, rows.second_type.begin(),
                             std::minus());
      return rows;
    }
    for (int64_t at = 0; at < std::ssize(places); ++at) {
      if (places[at] != places[0] + at % tokens_) return std::nullopt;
    }
    rows.table = table.some_rows(first, table.rows - first);
    return rows;
  }

  /// As in positions[:, :tokens].
  std::optional<Value> first_rows(const FlowCall& call) const {
    const Constant& all = call.at(0);
    const std::vector<Cut> cuts = cuts_of(call, 0);
    const size_t rank = all.shape.size();
    if (config_.image || all.whole || all.only_value || call.values[0]->meaning != Meaning::kItself ||
        (rank != 2 && (rank != 3 || all.shape[0] != 1)) || cuts.size() != 1 || cuts[0].axis != rank - 2 ||
        cuts[0].count != tokens_ || cuts[0].step != 1)
      return std::nullopt;
    const Weights table = all.rows(all.shape.back());
    return Value{
        fold(call, 0), {}, Meaning::kTable, table.some_rows(cuts[0].first, table.rows - cuts[0].first)};
  }

  Value follow_constants(const FlowCall& call, size_t output) {
    const std::string& type = call.operation.type;
    if (std::optional<Value> rows = type == "Gather" ? look_up(call) : std::nullopt) return std::move(*rows);
    if (std::optional<Value> rows = type == "Slice" ? first_rows(call) : std::nullopt)
      return std::move(*rows);
    const auto means = [&](size_t index, Meaning meaning) {
      return call.has(index) && call.values[index]->meaning == meaning;
    };
    Value result = {fold(call, output)};
    if (type == "Shape") return result;
    if (call.has(0) && (type == "Expand" || reshaped(call) ||
                        (type == "Slice" && result.constant.count() == call.at(0).count())))
      return {
          result.constant, {}, call.values[0]->meaning, call.values[0]->table, call.values[0]->second_type};
    if (type == "Mul" && means(0, Meaning::kTypes) && call.at(1).shape.size() == 1)
      return {result.constant,
              {},
              Meaning::kTable,
              repeated_row(std::vector<float>(call.at(1).count())),
              call.at(1).floats()};
    const bool finds_padding =
        type == "Equal" && means(0, Meaning::kIds) && call.at(1).uniform().value_or(2) <= 1;
    for (size_t index = 0; index < call.inputs.size(); ++index) {
      if (call.has(index) && !means(index, Meaning::kItself) && !finds_padding)
        fail("uses the tokens, their types or their places in a way that is not supported");
    }
    return result;
  }

  /// Zubda gives a node's channels as they lie, so the file must too.
  void check_order(const Flow& flow) {
    const Operation none = {};
    const FlowCall call = call_for(none);
    const Layout rows = call.as_tokens(flow.node).layout;
    const bool is_map = call.shape_of(flow).kind == Shape::Kind::kPixels && call.rows_of(flow) > 1;
    const bool is_in_order = config_.task == Task::kAnswers
                                 ? flow.layout.axes == rows.cut({2, 0, 1}).axes && call.channels_of(flow) == 2
                             : is_map ? flow.layout == call.as_maps(flow.node).layout
                                      : flow.layout.axes == rows.axes;
    if (!is_in_order || flow.layout.offset != 0)
      fail("its output {} flattens, reorders or cuts a layer's result", quote(file_.result()));
    if (own_scoring(file_) != Scoring::kSoftmax) return;
    const size_t axis =
        axis_in(file_.maker_of(file_.result())->integer("axis", -1), flow.layout.shape.size());
    if (!call.is_channels(flow, axis)) fail("its last softmax is not over all of its labels");
  }

  Graph finish(Value& result, size_t most_tokens) {
    if (!result.flow || result.flow->stage != Stage::kValues)
      fail("its output {} is not a layer's result", quote(file_.result()));
    settle(*result.flow, composer_);
    size_t last = result.flow->node;
    const Node node = composer_[last];
    const std::string& name = file_.result();
    const bool is_vector = names_a_vector(name);
    const bool is_head = composer_.is_linear(last) && !is_vector && node.groups == 1;
    const bool is_scored = own_scoring(file_).has_value();
    check_order(*result.flow);
    if (is_head && node.shape.kind == Shape::Kind::kOne) {
      size_t features = node.input;
      // As from a folder, a text's vector is the one before any pooler.
      const auto is_pooler = [&](const Node& layer) {
        return layer.op == Op::kTanh ||
               (layer.op == Op::kConvolve && !layer.residual && layer.shape.kind == Shape::Kind::kOne);
      };
      while (!config_.image && is_pooler(composer_[features])) features = composer_[features].input;
      return composer_.finish(features, last, most_tokens);
    }
    if (is_head && !config_.image) {
      const size_t features = composer_.add({.op = Op::kMean, .input = node.input});
      return composer_.finish(features, composer_.add(node), most_tokens);
    }
    if (node.shape.kind == Shape::Kind::kOne) {
      // A classifier may pool after its last convolution.
      const bool is_flattening = composer_.is_linear(node.input) && composer_[node.input].shape.rows() == 1;
      const bool pools_labels = is_scored || (node.op == Op::kMean && config_.image && !is_vector &&
                                              (is_flattening || !config_.labels.empty() || name == "logits"));
      return composer_.finish(last, pools_labels ? std::optional(last) : std::nullopt, most_tokens);
    }
    if (is_scored)
      fail("its output {} has scores for each pixel or token, which no linear layer makes", quote(name));
    const Op pooling = !config_.image                            ? config_.pooling
                       : node.shape.kind == Shape::Kind::kTokens ? Op::kFirst
                                                                 : Op::kMean;
    last =
        pooling == Op::kFirst ? composer_.first_token(last) : composer_.add({.op = pooling, .input = last});
    return composer_.finish(config_.unit_length ? composer_.add({.op = Op::kUnit, .input = last}) : last, {},
                            most_tokens);
  }

  const ModelFile& file_;
  const Config& config_;
  int64_t tokens_;
  int64_t items_ = 1;
  Composer composer_;
  std::map<std::string, Value> values_;
  uint64_t folded_ = 0;
};

/// Whether nothing that was taken for a constant went by the length.
bool are_alike(const Graph& first, const Graph& second) {
  return std::ranges::equal(first.nodes, second.nodes, [](const Node& one, const Node& other) {
    if (one.op != other.op || one.gain != other.gain || one.weights.rows != other.weights.rows) return false;
    return one.op == Op::kAttend ||
           (one.bias == other.bias &&
            (one.weights.rows == 0 || one.weights.read(0, 1).values == other.weights.read(0, 1).values));
  });
}

Graph import_at_any_length(const ModelFile& file, const Config& config) {
  const std::vector<const Operation*> operations = needed_operations(file);
  if (config.image) return Importer(file, config, 0).run(operations, 0);
  const int64_t fixed = file.inputs[0].shape.size() == 2 ? file.inputs[0].shape[1] : 0;
  if (fixed > static_cast<int64_t>(kMaxTokens)) fail("it takes more than {} tokens", kMaxTokens);
  if (fixed != 0)
    return Importer(file, config, fixed).run(operations, std::min<size_t>(config.most_tokens, fixed));
  // What is wrong at any length shows here, soonest.
  const Graph shortest = Importer(file, config, kCheckedLength).run(operations, config.most_tokens);
  for (const int64_t length : kTriedLengths) {
    try {
      Graph graph = Importer(file, config, length).run(operations, config.most_tokens);
      if (are_alike(graph, shortest)) return graph;
      break;
    } catch (const Interrupted&) {
      throw;
    } catch (const Error&) {
      if (length == *std::rbegin(kTriedLengths)) throw;
    }
  }
  fail("its layers depend on the length of the text");
}

}  // namespace

std::optional<Scoring> own_scoring(const ModelFile& file) {
  const Operation* last = file.maker_of(file.result());
  if (last == nullptr || last->inputs.empty() || names_a_vector(file.result())) return std::nullopt;
  if (last->type == "Sigmoid") return Scoring::kSigmoid;
  return last->type == "Softmax" || last->type == "LogSoftmax" ? std::optional(Scoring::kSoftmax)
                                                               : std::nullopt;
}

Graph import_graph(const ModelFile& file, const Config& config) try {
  return import_at_any_length(file, config);
} catch (const Interrupted&) {
  throw;
} catch (const Error& error) {
  fail("{} cannot be run: {}; docs/own-models.md lists what is read", printable(file.path.string()),
       error.what());
}

}  // namespace zubda::encoders::onnx
