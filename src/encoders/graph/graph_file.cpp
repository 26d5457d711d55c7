#include "encoders/graph/graph_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/json_field.h"
#include "base/names.h"
#include "encoders/graph/activations.h"
#include "store/packed/index.h"
#include "store/safetensors.h"

namespace zubda::encoders {
namespace {

constexpr int64_t kVersion = 2;
constexpr size_t kPieceBytes = 1 << 20;
constexpr const char* kGraphKey = "zubda_graph";
constexpr std::pair<const char*, std::vector<float> Node::*> kVectors[] = {
    {"gain", &Node::gain}, {"bias", &Node::bias}, {"factors", &Node::factors}};
constexpr std::pair<const char*, std::optional<Grid> Node::*> kGrids[] = {{"grid", &Node::grid},
                                                                          {"sum_grid", &Node::sum_grid}};

std::string tensor_name(size_t node, std::string_view part) { return fmt::format("{}.{}", node, part); }

/// Of the graph's text, then of each piece of the data, each hashed with the result so far.
std::string checksum(const std::string& graph, const File& file, uint64_t data_offset) {
  uint64_t chain[2] = {checksum_of(std::as_bytes(std::span(graph)))};
  std::vector<std::byte> piece;
  for (uint64_t at = data_offset, end = file.size(); at < end; at += piece.size()) {
    throw_if_interrupted();
    piece.resize(std::min<uint64_t>(kPieceBytes, end - at));
    file.read_at(at, piece);
    chain[1] = checksum_of(piece);
    chain[0] = checksum_of(std::as_bytes(std::span(chain)));
  }
  return fmt::format("{:016x}", chain[0]);
}

Json describe(const Node& node) {
  Json::Object entry = {{"op", kOpNames.of(node.op)}, {"input", node.input}};
  const auto add_if = [&](bool wanted, const char* key, Json value) {
    if (wanted) entry.emplace_back(key, std::move(value));
  };
  add_if(!node.name.empty(), "name", node.name);
  add_if(node.op == Op::kPixels || node.op == Op::kEmbed, "size",
         Json::Array{node.shape.height, node.shape.width});
  add_if(node.residual.has_value(), "residual", node.residual.value_or(0));
  add_if(node.weights.rows != 0, "weights",
         Json::Array{node.weights.rows, node.weights.columns, node.weights.bits});
  add_if(node.window.size * node.window.step != 1, "window",
         Json::Array{node.window.size, node.window.step, node.window.padding});
  add_if(node.window.extra != 0, "extra_padding", node.window.extra);
  add_if(node.groups != 1, "groups", node.groups);
  add_if(node.weights.bits == 8 && node.weights.run != 0, "run", node.weights.run);
  add_if(node.activation != Activation::kNone, "activation", kActivationNames.of(node.activation));
  add_if(node.epsilon != 0, "epsilon", node.epsilon);
  add_if(node.heads != 0, "heads", node.heads);
  add_if(node.first_only, "first_only", true);
  for (const auto& [key, member] : kGrids) {
    if (const std::optional<Grid>& grid = node.*member)
      entry.emplace_back(key, Json::Array{grid->scale, grid->zero});
  }
  return entry;
}

/// Where a graph's parts go. Floats come first, so that they are aligned.
class FileLayout {
 public:
  explicit FileLayout(const Graph& graph) {
    Json::Array nodes;
    for (const bool floats : {true, false}) {
      for (size_t index = 0; index < graph.nodes.size(); ++index) {
        const Node& node = graph.nodes[index];
        const Weights& weights = node.weights;
        if (weights.rows != 0 && (weights.bits == kFloatBits) == floats) {
          place(tensor_name(index, "weights"),
                floats              ? DType::kF32
                : weights.bits == 8 ? DType::kI8
                                    : DType::kU8,
                {weights.rows, floats ? weights.columns : weights.row_bytes()},
                weights.rows * weights.row_bytes());
        }
        if (!floats) continue;
        nodes.push_back(describe(node));
        place_floats(tensor_name(index, "scales"), weights.bits == kFloatBits ? 0 : weights.rows);
        for (const auto& [part, member] : kVectors)
          place_floats(tensor_name(index, part), (node.*member).size());
      }
    }
    text = Json(Json::Object{{"version", kVersion},
                             {"features", graph.features},
                             {"classifies", graph.logits.has_value()},
                             {"nodes", std::move(nodes)}})
               .dump();
    data_offset = header(std::string(16, '0')).size();
  }

  std::string header(const std::string& sum) const {
    Json::Object all = entries_;
    all.emplace_back("__metadata__", Json::Object{{kGraphKey, text}, {kGraphChecksumKey, sum}});
    return encode_header(std::move(all), kSafetensorsLengthBytes);
  }

  std::string text;
  std::map<std::string, uint64_t> offsets;  ///< In the data.
  uint64_t data_offset = 0;
  uint64_t data_bytes = 0;

 private:
  void place(const std::string& name, DType type, std::vector<uint64_t> shape, uint64_t bytes) {
    offsets[name] = data_bytes;
    entries_.push_back(header_entry({name, type, std::move(shape), data_bytes, bytes}));
    data_bytes += bytes;
  }
  void place_floats(const std::string& name, size_t count) {
    if (count != 0) place(name, DType::kF32, {count}, count * sizeof(float));
  }

  Json::Object entries_;
};

std::vector<uint8_t> to_nibbles(const std::vector<int8_t>& codes, const Weights& weights) {
  std::vector<uint8_t> bytes(codes.size() / weights.columns * weights.row_bytes());
  for (size_t at = 0; at < codes.size(); ++at) {
    const size_t column = at % weights.columns;
    bytes[at / weights.columns * weights.row_bytes() + column / 2] |= (codes[at] + 8) << (column % 2 * 4);
  }
  return bytes;
}

class GraphReader {
 public:
  explicit GraphReader(const Path& path)
      : file_(std::make_shared<SafetensorsFile>(SafetensorsFile::open(path))) {
    for (const TensorInfo& tensor : file_->tensors()) tensors_[tensor.name] = &tensor;
  }

  Graph read() const {
    const std::string& text = metadata(kGraphKey);
    const Json json = Json::parse(text, "its graph");
    const JsonField root(json, "its graph");
    if (root["version"].integer(1, INT64_MAX) > kVersion)
      fail("it is of version {}, which needs a newer Zubda", root["version"].number());
    if (checksum(text, file_->file(), file_->data_offset()) != metadata(kGraphChecksumKey))
      fail("its checksum does not match");
    Graph graph;
    for (const JsonField& entry : root["nodes"].items()) graph.add(read_node(entry, graph.nodes.size()));
    graph.features = root["features"].integer(0, std::ssize(graph.nodes) - 1);
    if (root["classifies"].boolean()) graph.logits = graph.nodes.size() - 1;
    for (const size_t output : {graph.features, graph.logits.value_or(graph.features)}) {
      const Shape::Kind kind = graph.shape_of(output).kind;
      const bool labels_tokens =
          output != graph.features && kind == Shape::Kind::kTokens && !graph.takes_images();
      if ((kind != Shape::Kind::kOne && !labels_tokens) || graph.grid_of(output))
        fail("its output is not one row of floats");
    }
    return graph;
  }

 private:
  const std::string& metadata(const char* key) const {
    if (!file_->metadata().contains(key)) fail("it has no {}", key);
    return file_->metadata().at(key);
  }

  uint64_t offset_of(const std::string& name, uint64_t bytes) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second->bytes != bytes)
      fail("tensor {} is missing, or has the wrong size", quote(name));
    return found->second->offset;
  }

  static std::vector<size_t> numbers(const JsonField& field, size_t count, int64_t highest) {
    if (field.array().size() != count) field.refuse(fmt::format("must have {} numbers", count));
    std::vector<size_t> all;
    for (const JsonField& item : field.items()) all.push_back(item.integer(0, highest));
    return all;
  }

  template <typename Enum>
  static Enum value_in(const Names<Enum>& names, const JsonField& field, std::string_view usual) {
    if (const std::optional<Enum> value = names.find(field.string_or(usual))) return *value;
    field.refuse("is unknown");
  }

  Weights read_weights(const JsonField& field, size_t index) const {
    const std::vector<size_t> sizes = numbers(field, 3, 1 << 22);
    Weights weights = {sizes[0], sizes[1], static_cast<int>(sizes[2])};
    if (weights.bits != kFloatBits && weights.bits != 8 && weights.bits != 4)
      field.refuse("must have 4, 8 or 32 bits");
    const uint64_t codes = offset_of(tensor_name(index, "weights"), weights.rows * weights.row_bytes());
    const uint64_t scales = weights.bits == kFloatBits
                                ? 0
                                : offset_of(tensor_name(index, "scales"), weights.rows * sizeof(float));
    weights.read = [open = file_, shape = weights, codes, scales](size_t first, size_t count) {
      const auto fill = [&](auto& values, size_t size, uint64_t offset) {
        values.resize(size);
        open->file().read_at(offset, std::as_writable_bytes(std::span(values)));
      };
      const size_t row_bytes = shape.row_bytes();
      WeightRows rows;
      if (shape.bits == kFloatBits) {
        fill(rows.values, count * shape.columns, codes + first * row_bytes);
        return rows;
      }
      fill(rows.scales, count, scales + first * sizeof(float));
      fill(rows.codes, count * row_bytes, codes + first * row_bytes);
      if (shape.bits == 8) {
        for (int8_t& code : rows.codes) code = std::max<int8_t>(code, -127);
        return rows;
      }
      std::vector<int8_t> whole(count * shape.columns);
      for (size_t row = 0; row < count; ++row) {
        for (size_t column = 0; column < shape.columns; ++column)
          whole[row * shape.columns + column] =
              static_cast<int8_t>((rows.codes[row * row_bytes + column / 2] >> (column % 2 * 4) & 15) - 8);
      }
      rows.codes = std::move(whole);
      return rows;
    };
    return weights;
  }

  Node read_node(const JsonField& entry, size_t index) const {
    Node node = {.op = value_in(kOpNames, entry["op"], ""),
                 .name = entry["name"].string_or(""),
                 .input = static_cast<size_t>(entry["input"].integer(0, kMaxNodes)),
                 .activation = value_in(kActivationNames, entry["activation"], "none"),
                 .epsilon = static_cast<float>(entry["epsilon"].number_or(0)),
                 .heads = static_cast<size_t>(entry["heads"].integer_or(0, 0, kMaxChannels)),
                 .groups = static_cast<size_t>(entry["groups"].integer_or(1, 1, kMaxChannels)),
                 .first_only = entry["first_only"].boolean_or(false)};
    if (entry["residual"].present()) node.residual = entry["residual"].integer(0, kMaxNodes);
    if (entry["weights"].present()) node.weights = read_weights(entry["weights"], index);
    node.weights.run = node.weights.bits == 4 ? cpu::kLongRun : entry["run"].integer_or(0, 0, cpu::kLongRun);
    if (node.weights.run > 1 && node.weights.run != cpu::kLongRun) entry["run"].refuse("must be 0, 1 or 4");
    if (entry["size"].present()) {
      const std::vector<size_t> size = numbers(entry["size"], 2, kMaxTokens);
      node.shape = {.height = size[0], .width = size[1]};
    }
    if (entry["window"].present()) {
      const std::vector<size_t> window = numbers(entry["window"], 3, kMaxImageSide);
      node.window = {window[0], window[1], window[2],
                     static_cast<size_t>(entry["extra_padding"].integer_or(0, 0, kMaxImageSide))};
    }
    for (const auto& [key, member] : kGrids) {
      if (!entry[key].present()) continue;
      const std::vector<JsonField> pair = entry[key].items();
      if (pair.size() != 2 || !(pair[0].number() > 0)) entry[key].refuse("must be a scale and a zero");
      node.*member =
          Grid{static_cast<float>(pair[0].number()), static_cast<int32_t>(pair[1].integer(0, 255))};
    }
    for (const auto& [part, member] : kVectors) {
      const auto found = tensors_.find(tensor_name(index, part));
      if (found == tensors_.end()) continue;
      (node.*member).resize(std::min<uint64_t>(found->second->bytes / sizeof(float), kMaxChannels + 1));
      file_->file().read_at(found->second->offset, std::as_writable_bytes(std::span(node.*member)));
    }
    return node;
  }

  std::shared_ptr<const SafetensorsFile> file_;
  std::map<std::string, const TensorInfo*> tensors_;
};

}  // namespace

uint64_t graph_file_bytes(const Graph& graph) {
  const FileLayout layout(graph);
  return layout.data_offset + layout.data_bytes;
}

void write_graph(const Graph& graph, const File& file) {
  const FileLayout layout(graph);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const auto put = [&](std::string_view part, uint64_t offset, const auto& values) {
      if (!values.empty())
        file.write_at(layout.data_offset + layout.offsets.at(tensor_name(index, part)) + offset,
                      std::as_bytes(std::span(values)));
    };
    const Node& node = graph.nodes[index];
    for (const auto& [part, member] : kVectors) put(part, 0, node.*member);
    const Weights& weights = node.weights;
    for (size_t first = 0, step = 0; first < weights.rows; first += step) {
      throw_if_interrupted();
      step = std::min(divide_up(kPieceBytes, weights.columns), weights.rows - first);
      const WeightRows rows = weights.read(first, step);
      const uint64_t offset = first * weights.row_bytes();
      put("weights", offset, rows.values);
      weights.bits == 4 ? put("weights", offset, to_nibbles(rows.codes, weights))
                        : put("weights", offset, rows.codes);
      put("scales", first * sizeof(float), rows.scales);
    }
  }
  const std::string header = layout.header(checksum(layout.text, file, layout.data_offset));
  file.write_at(0, std::as_bytes(std::span(header)));
}

Graph read_graph(const Path& path) {
  const GraphReader reader(path);
  try {
    return reader.read();
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    fail("{} cannot be used: {}; copy it again, or quantize the original again", path.string(), error.what());
  }
}

}  // namespace zubda::encoders
