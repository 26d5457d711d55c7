#include "quantize/gguf/layout.h"

#include "base/error.h"
#include "base/portable_math.h"
#include "models/families/families.h"

namespace zubda::gguf {
namespace {

std::vector<float> values_of(const ModelTensor& tensor) {
  OriginalReader reader;
  std::vector<float> values(tensor.info->elements());
  dequantize(tensor.info->dtype, tensor.read(reader, 0, tensor.info->bytes).data(), values.size(),
             values.data());
  return values;
}

std::vector<float> reordered(const std::vector<float>& values, const Reordering& order) {
  std::vector<float> moved(values.size());
  for (size_t i = 0; i < values.size(); ++i) moved[order.of(i, false)] = values[i];
  return moved;
}

/// A tensor's name, taken apart.
struct NameParts {
  std::optional<size_t> layer;
  std::string whole;  ///< After the body and the layer, with "{}" for an expert's number.
  std::string stem;   ///< That without its ending.
  std::string ending;
};

class Converter {
 public:
  Converter(const DecoderConfig& config, const Conventions& conventions, Layout& out)
      : config_(config), names_(config.names), conventions_(conventions), out_(out) {
    for (const auto& [from, to] : gguf_renaming(config)) renaming_[std::string(from)] = to;
    if (names_.mlp_norm != names_.attention_norm)
      renaming_[std::string(names_.mlp_norm)] = conventions.mlp_norm;
    for (const std::string_view router : names_.routers) renaming_[std::string(router)] = "ffn_gate_inp";
    for (const std::string_view head : names_.heads) renaming_[std::string(head)] = "output";
    // Gemma 4's shared expert has the names of a dense MLP.
    add_mlp(names_.shared_experts, "_shexp");
    add_mlp(names_.mlp, "");
    if (config.routing.experts != 0 && names_.shared_experts == names_.mlp && names_.experts_norm.empty())
      add_mlp(names_.shared_experts, "_shexp");
    for (const ExpertNames& way : names_.experts) {
      renaming_[std::string(way.gate)] = way.up.empty() ? "ffn_{}_exps.weight" : "ffn_gate_exps.weight";
      renaming_[std::string(way.up)] = "ffn_up_exps.weight";
      renaming_[std::string(way.down)] = "ffn_down_exps.weight";
      renaming_[std::string(way.gate_bias)] = "ffn_{}_exps.bias";
      renaming_[std::string(way.down_bias)] = "ffn_down_exps.bias";
    }
  }

  void add_matrix(const MatrixView& view) {
    const NameParts parts = take_apart(view.tensor_name);
    std::string name = name_of(parts);
    if (parts.stem == names_.latent_up)
      name = in_layer(parts, view.is_contiguous() ? "attn_v_b.weight" : "attn_k_b.weight");
    if (name.find("{}") != std::string::npos && config_.activation == Activation::kClampedSwiglu) {
      // Its rows are a gate and its factor in turn.
      const auto gate = append(half_of(name, false), view, view.rows / 2);
      const auto up = append(half_of(name, true), view, view.rows / 2);
      return place(gate.tensor, [=](size_t row) { return after(row % 2 == 0 ? gate : up, row / 2); });
    }
    if (name.find("{}") != std::string::npos) name = half_of(name, halves_[view.tensor_name]++ % 2 == 1);
    if (parts.stem == names_.delta_in_gate_by_head) return add_by_head(parts, view);
    const Placement::Row first = append(name, view, view.rows);
    const Reordering rows = order_of(parts);
    place(first.tensor, [=](size_t row) { return after(first, rows.of(row, false)); });
    if (parts.stem == names_.recurrent_out) out_.matrices.back().columns = tiled(heads().value_width);
  }

  void add_vector(const ModelTensor& tensor) {
    const NameParts parts = take_apart(tensor.info->name);
    const std::string name = name_of(parts);
    std::vector<float> values = reordered(values_of(tensor), order_of(parts));
    std::vector<uint64_t> shape = tensor.info->shape;
    if (shape.size() > 1) std::erase(shape, 1);
    if (config_.norm == NormKind::kRmsAroundOne && name.ends_with("norm.weight") &&
        parts.stem != names_.recurrent_norm) {
      for (float& value : values) value += 1;
    }
    if (parts.whole == names_.rates) {
      for (float& value : values) value = -static_cast<float>(portable::exp(value));
    }
    if (!names_.mamba_in.empty() && (parts.whole == names_.rates || parts.whole == names_.skips))
      shape.push_back(1);
    if (!names_.mamba_in.empty() && parts.stem == names_.recurrent_norm)
      shape = {heads().key_heads, values.size() / heads().key_heads};
    if (name.find("{}") == std::string::npos) return add_values(name, shape, std::move(values));
    shape.back() /= 2;
    for (const size_t half : {0, 1}) {
      std::vector<float> own;
      for (size_t i = half; i < values.size(); i += 2) own.push_back(values[i]);
      add_values(half_of(name, half == 1), shape, std::move(own));
    }
  }

  void add_values(const std::string& name, std::vector<uint64_t> shape, std::vector<float> values) {
    out_.vectors[out_.tensors.size()] = std::move(values);
    out_.tensors.push_back({name, DType::kF32, std::move(shape), 0, 0});
  }

  /// Once all rows have come.
  void shape_matrices() const {
    for (TensorInfo& tensor : out_.tensors) {
      const auto is = [&](std::string_view end) {
        return tensor.name.ends_with(fmt::format("{}.weight", end));
      };
      const size_t stacked = is("_exps")                        ? config_.routing.experts
                             : is("attn_k_b") || is("attn_v_b") ? config_.query_heads
                                                                : 0;
      if (stacked != 0) tensor.shape = {stacked, tensor.shape[0] / stacked, tensor.shape[1]};
      // llama.cpp takes these only as F32.
      if (is("ffn_gate_inp") || is("ffn_gate_inp_shexp") || is("position_embd") || is("indexer.proj"))
        tensor.dtype = DType::kF32;
    }
  }

 private:
  static Placement::Row after(Placement::Row first, size_t rows) {
    return {first.tensor, first.index + rows};
  }
  static std::string half_of(const std::string& pattern, bool is_up) {
    return fmt::format(fmt::runtime(pattern), is_up ? "up" : "gate");
  }
  static std::string in_layer(const NameParts& parts, std::string_view name) {
    return parts.layer ? fmt::format("blk.{}.{}", *parts.layer, name) : std::string(name);
  }
  const Recurrence& heads() const { return config_.recurrent.recurrence; }

  void add_mlp(std::string_view stem, std::string_view suffix) {
    for (const auto& [part, name] : {std::pair(names_.gate, "gate"),
                                     {names_.up, "up"},
                                     {names_.down, "down"},
                                     {names_.gate_up, conventions_.keeps_gate_fused ? "up" : "{}"}}) {
      if (!stem.empty() && !part.empty())
        renaming_[fmt::format("{}{}", stem, part)] = fmt::format("ffn_{}{}", name, suffix);
    }
  }

  NameParts take_apart(std::string_view name) const {
    size_t body = 0;
    for (const std::string_view known : names_.bodies)
      body = std::max(body, name.starts_with(known) ? known.size() : 0);
    NameParts parts;
    name.remove_prefix(body);
    if (name.starts_with(names_.layers)) {
      name.remove_prefix(names_.layers.size());
      parts.layer = std::stoul(std::string(name));
      name.remove_prefix(name.find('.') + 1);
    }
    parts.whole = name;
    constexpr std::string_view kExperts = "experts.";
    if (const size_t at = name.find(kExperts) + kExperts.size();
        at >= kExperts.size() && std::isdigit(name[at]) != 0)
      parts.whole.replace(at, name.find('.', at) - at, "{}");
    const size_t dot = std::min(parts.whole.rfind('.'), parts.whole.size());
    parts.stem = parts.whole.substr(0, dot);
    parts.ending = parts.whole.substr(dot);
    return parts;
  }

  std::string name_of(const NameParts& parts) const {
    if (!parts.layer && parts.stem == names_.final_norm)
      return std::string(conventions_.final_norm) + parts.ending;
    if (const auto found = renaming_.find(parts.whole); found != renaming_.end())
      return in_layer(parts, found->second);
    if (const auto found = renaming_.find(parts.stem); found != renaming_.end())
      return in_layer(parts, found->second + parts.ending);
    fail("GGUF has no name for the tensor {}; give a folder as the output", quote(parts.whole));
  }

  Reordering tiled(size_t width, size_t first = 0) const {
    if (!conventions_.tiles_heads) return {};
    return {heads().key_heads, heads().heads / heads().key_heads, width, first};
  }

  /// Of a matrix's rows, or of a vector's values.
  Reordering order_of(const NameParts& parts) const {
    const size_t keys = 2 * heads().key_heads * heads().key_width;
    const size_t taps = config_.recurrent.taps;
    if (conventions_.pairs_rows && (parts.stem == names_.query || parts.stem == names_.key))
      return {2, config_.head_dim / 2};
    if (parts.stem == names_.delta_in) return tiled(heads().value_width, keys);
    if (parts.stem == names_.delta_gate) return tiled(heads().value_width);
    if (parts.stem == names_.convolution) return tiled(heads().value_width * taps, keys * taps);
    const bool by_head = parts.stem == names_.strengths || parts.stem == names_.steps ||
                         parts.whole == names_.rates || parts.whole == names_.step_bias;
    return by_head ? tiled(1) : Reordering();
  }

  /// Makes room for more rows in a tensor, and returns the first.
  Placement::Row append(const std::string& name, const MatrixView& view, size_t rows) {
    const auto [known, is_new] = numbers_.try_emplace(name, out_.tensors.size());
    if (is_new)
      out_.tensors.push_back(
          {name, view.scaled ? DType::kBF16 : view.tensor.info->dtype, {0, view.columns}, 0, 0});
    uint64_t& count = out_.tensors[known->second].shape[0];
    return {known->second, std::exchange(count, count + rows)};
  }

  void place(size_t tensor, std::function<Placement::Row(size_t)> row) {
    out_.matrices.push_back({tensor, std::move(row)});
  }

  /// Each key head's rows are [query, key, values, gates]. GGUF has all of one kind together.
  void add_by_head(const NameParts& parts, const MatrixView& view) {
    const size_t count = heads().key_heads;
    const size_t keys = heads().key_width;
    const size_t values = heads().heads / count * heads().value_width;
    const auto inputs = append(in_layer(parts, "attn_qkv.weight"), view, count * (2 * keys + values));
    const auto gates = append(in_layer(parts, "attn_gate.weight"), view, count * values);
    place(inputs.tensor, [=](size_t row) {
      const size_t head = row / (2 * keys + 2 * values);
      const size_t at = row % (2 * keys + 2 * values);
      if (at < 2 * keys) return after(inputs, (at / keys * count + head) * keys + at % keys);
      if (at < 2 * keys + values) return after(inputs, 2 * count * keys + head * values + at - 2 * keys);
      return after(gates, head * values + at - 2 * keys - values);
    });
  }

  const DecoderConfig& config_;
  const TensorNames& names_;
  const Conventions& conventions_;
  Layout& out_;
  std::map<std::string, std::string> renaming_;  ///< "{}" in a new name is for the gate and its factor.
  std::map<std::string, size_t> numbers_;
  std::map<std::string, size_t> halves_;  ///< By fused tensor: how many have come.
};

}  // namespace

Layout::Layout(const LayeredModel& model, const Inventory& inventory, const Conventions& conventions) {
  Converter converter(model.config(), conventions, *this);
  for (const auto& [name, values] : conventions.vectors) converter.add_values(name, {values.size()}, values);
  for (const ModelTensor& vector : model.loader().vectors()) converter.add_vector(vector);
  for (const MatrixFacts& facts : inventory.matrices) converter.add_matrix(facts.source.view);
  converter.shape_matrices();
}

Layout::Layout(const ModelTensors& source, const Inventory& inventory) {
  std::map<std::string_view, size_t> numbers;
  for (const OriginalFile& file : source.files()) {
    for (const TensorInfo& tensor : file.tensors) {
      numbers[tensor.name] = tensors.size();
      copies.emplace(tensors.size(), ModelTensor{&file, &tensor});
      tensors.push_back(tensor);
    }
  }
  for (const MatrixFacts& facts : inventory.matrices) {
    const MatrixView& view = facts.source.view;
    const size_t tensor = numbers.at(view.tensor_name);
    if (!view.is_contiguous())
      fail(
          "{} has {} in an older form, which Zubda cannot write again; convert the model with a current "
          "llama.cpp",
          source.path().string(), quote(view.tensor_name));
    matrices.push_back({tensor, [=, first = view.first_element / view.columns](size_t row) {
                          return Placement::Row{tensor, first + row};
                        }});
    copies.erase(tensor);
  }
  std::erase_if(copies, [&](const auto& copy) {
    const bool is_vector = copy.second.info->shape.size() == 1 && copy.second.info->dtype == DType::kF32;
    if (is_vector) vectors[copy.first] = values_of(copy.second);
    return is_vector;
  });
}

std::optional<size_t> Layout::find(std::string_view name) const {
  const auto found = std::ranges::find(tensors, name, &TensorInfo::name);
  return found != tensors.end() ? std::optional<size_t>(found - tensors.begin()) : std::nullopt;
}

}  // namespace zubda::gguf
