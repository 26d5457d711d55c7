#include "models/decoder_weights.h"

#include <numeric>

#include "base/error.h"

namespace zubda {
namespace {

/// The first of `choices` for which the checkpoint has the tensor `name_of(choice)`; else the first, for the
/// error.
template <typename Choice>
const Choice& spelling(const WeightLoader& loader, const std::vector<Choice>& choices, const auto& name_of) {
  const auto found =
      std::ranges::find_if(choices, [&](const Choice& choice) { return loader.has(name_of(choice)); });
  return found == choices.end() ? choices.front() : *found;
}

std::vector<const Linear*> present(std::vector<const Linear*> linears) {
  std::erase_if(linears, [](const Linear* linear) { return linear->empty(); });
  return linears;
}

/// Takes the tensors whose names share a prefix.
class Reader {
 public:
  Reader(const DecoderConfig& config, WeightLoader& loader, std::string prefix)
      : config_(config), names_(config.names), loader_(loader), prefix_(std::move(prefix)) {}

  Norm norm(std::string_view name, size_t width) {
    if (name.empty()) return {};
    std::vector<float> gain = loader_.values(weight_of(name), width);
    if (config_.norm == NormKind::kRmsAroundOne) {
      for (float& value : gain) value += 1;
    }
    const bool biased = config_.norm == NormKind::kLayer;
    return {loader_.upload(gain), biased ? loader_.upload(loader_.values(bias_of(name), width)) : Buffer(),
            width, config_.norm_epsilon};
  }

  AttentionWeights attention() {
    AttentionWeights weights;
    weights.norm = norm(names_.attention_norm, config_.hidden);
    config_.latent ? add_latent(*config_.latent, weights) : add_heads(weights);
    const size_t value_width = config_.latent ? config_.latent->value_width : config_.head_dim;
    weights.out = linear(names_.attention_out, config_.hidden, config_.query_heads * value_width,
                         config_.attention_out_bias);
    weights.out_norm = norm(names_.attention_out_norm, config_.hidden);
    return weights;
  }

  FeedForwardWeights feed_forward(const LayerConfig& layer) {
    FeedForwardWeights weights;
    weights.norm = norm(names_.mlp_norm, config_.hidden);
    weights.out_norm = norm(names_.mlp_out_norm, config_.hidden);
    if (!layer.has_experts) {
      weights.dense = mlp(names_.mlp, config_.mlp_width);
      return weights;
    }
    const size_t count = config_.routing.experts;
    const std::string router =
        weight_of(spelling(loader_, names_.routers, [&](auto name) { return weight_of(name); }));
    weights.router.matrix = loader_.matrix(loader_.view(router, count, config_.hidden), Care::kExact);
    if (!names_.choice_bias.empty())
      weights.choice_bias = loader_.upload(loader_.values(prefix_ + std::string(names_.choice_bias), count));
    if (config_.shared_expert_width != 0)
      weights.dense = mlp(names_.shared_experts, config_.shared_expert_width);
    const ExpertNames& names =
        spelling(loader_, names_.experts, [&](const ExpertNames& way) { return numbered(way.gate, 0); });
    for (size_t number = 0; number < count; ++number)
      weights.experts.push_back(
          expert(names, number, !layer.absent_experts.empty() && layer.absent_experts[number]));
    return weights;
  }

 private:
  std::string weight_of(std::string_view name) const { return fmt::format("{}{}.weight", prefix_, name); }
  std::string bias_of(std::string_view name) const { return fmt::format("{}{}.bias", prefix_, name); }
  std::string numbered(std::string_view pattern, size_t number) const {
    return prefix_ + fmt::format(fmt::runtime(pattern), number);
  }

  /// Several projections that are stored as one, each with its number of rows.
  std::vector<Linear> fused(std::string_view name, const std::vector<size_t>& parts, size_t columns,
                            bool biased) {
    const size_t rows = std::reduce(parts.begin(), parts.end());
    const MatrixView view = names_.transposed ? loader_.view(weight_of(name), columns, rows).transpose()
                                              : loader_.view(weight_of(name), rows, columns);
    const std::vector<float> bias = biased ? loader_.values(bias_of(name), rows) : std::vector<float>();
    std::vector<Linear> linears;
    size_t first = 0;
    for (const Matrix& matrix : loader_.split(view, parts)) {
      linears.push_back(
          {matrix, biased ? loader_.upload(std::span(bias).subspan(first, matrix.rows)) : Buffer()});
      first += matrix.rows;
    }
    return linears;
  }

  Linear linear(std::string_view name, size_t rows, size_t columns, bool biased) {
    return fused(name, {rows}, columns, biased)[0];
  }

  void add_heads(AttentionWeights& weights) {
    const size_t query_width = config_.query_heads * config_.head_dim;
    const size_t kv_width = config_.kv_heads * config_.head_dim;
    if (names_.query_key_value.empty()) {
      weights.query = linear(names_.query, query_width, config_.hidden, config_.attention_bias);
      weights.key = linear(names_.key, kv_width, config_.hidden, config_.attention_bias);
      weights.value = linear(names_.value, kv_width, config_.hidden, config_.attention_bias);
    } else {
      const auto parts = fused(names_.query_key_value, {query_width, kv_width, kv_width}, config_.hidden,
                               config_.attention_bias);
      std::tie(weights.query, weights.key, weights.value) = std::tie(parts[0], parts[1], parts[2]);
    }
    weights.query_norm = norm(names_.query_norm, config_.norms_span_heads ? query_width : config_.head_dim);
    weights.key_norm = norm(names_.key_norm, config_.norms_span_heads ? kv_width : config_.head_dim);
  }

  void add_latent(const LatentShape& shape, AttentionWeights& weights) {
    LatentWeights& latent = weights.latent;
    if (shape.query_rank != 0) {
      latent.query_down = linear(names_.query_down, shape.query_rank, config_.hidden, config_.attention_bias);
      latent.query_norm = norm(names_.query_latent_norm, shape.query_rank);
    }
    latent.down = linear(names_.latent_down, shape.rank + shape.qk_rope_head_dim, config_.hidden,
                         config_.attention_bias);
    latent.norm = norm(names_.latent_norm, shape.rank);
    latent.norm.epsilon = latent.query_norm.epsilon = shape.norm_epsilon;
    weights.query =
        linear(names_.query, config_.query_heads * (shape.qk_nope_head_dim + shape.qk_rope_head_dim),
               shape.query_rank != 0 ? shape.query_rank : config_.hidden, false);

    const size_t head_rows = shape.qk_nope_head_dim + shape.value_width;
    const MatrixView up =
        loader_.view(weight_of(names_.latent_up), config_.query_heads * head_rows, shape.rank);
    for (size_t first = 0; first < up.rows; first += head_rows)
      latent.key_up.push_back({loader_.matrix(up.slice(first, shape.qk_nope_head_dim).transpose()), {}});
    for (size_t first = shape.qk_nope_head_dim; first < up.rows; first += head_rows)
      latent.value_up.push_back({loader_.matrix(up.slice(first, shape.value_width)), {}});
  }

  Mlp checked(const Mlp& weights) const {
    if (weights.gate.empty() || share_input(weights.gate.matrix, weights.up.matrix)) return weights;
    fail("{} is damaged: a gate and its up projection in {} take their input differently; quantize again",
         loader_.path().string(), prefix_);
  }

  Mlp mlp(std::string_view prefix, size_t width) {
    const auto name = [&](std::string_view part) { return fmt::format("{}{}", prefix, part); };
    Mlp weights;
    if (!names_.gate_up.empty()) {
      const auto parts = fused(name(names_.gate_up), {width, width}, config_.hidden, config_.mlp_bias);
      std::tie(weights.gate, weights.up) = std::tie(parts[0], parts[1]);
    } else {
      if (!names_.gate.empty())
        weights.gate = linear(name(names_.gate), width, config_.hidden, config_.mlp_bias);
      weights.up = linear(name(names_.up), width, config_.hidden, config_.mlp_bias);
    }
    weights.down = linear(name(names_.down), config_.hidden, width, config_.mlp_bias);
    return checked(weights);
  }

  Mlp expert(const ExpertNames& names, size_t number, bool absent) {
    const size_t width = config_.expert_width;
    const auto view = [&](std::string_view name, size_t rows, size_t columns) {
      return names.up.empty()
                 ? loader_.stacked_view(numbered(name, 0), config_.routing.experts, number, rows, columns)
                 : loader_.view(numbered(name, number), rows, columns);
    };
    const bool fused = names.up.empty();
    const MatrixView first = view(names.gate, fused ? 2 * width : width, config_.hidden);
    const MatrixView gate = fused ? first.slice(0, width) : first;
    const MatrixView up = fused ? first.slice(width, width) : view(names.up, width, config_.hidden);
    const MatrixView down = view(names.down, config_.hidden, width);
    if (absent) {
      for (const MatrixView* part : {&gate, &up, &down}) loader_.pass_over(*part);
      return {};
    }
    const std::vector<Matrix> inner =
        fused ? loader_.split(first, {width, width}) : std::vector{loader_.matrix(gate), loader_.matrix(up)};
    return checked({{inner[0], {}}, {inner[1], {}}, {loader_.matrix(down), {}}});
  }

  const DecoderConfig& config_;
  const TensorNames& names_;
  WeightLoader& loader_;
  std::string prefix_;
};

}  // namespace

std::vector<const Linear*> AttentionWeights::linears() const {
  std::vector<const Linear*> all = {&latent.query_down, &latent.down, &query, &key, &value};
  for (const Linear& head : latent.key_up) all.push_back(&head);
  for (const Linear& head : latent.value_up) all.push_back(&head);
  all.push_back(&out);
  return present(std::move(all));
}

std::vector<Use> DecoderWeights::dense_uses(bool with_logits) const {
  std::vector<Use> uses;
  for (const LayerWeights& layer : layers) {
    for (const Linear* linear : layer.attention.linears()) uses.push_back({&linear->matrix});
    if (!with_logits && &layer == &layers.back()) break;
    uses.insert(uses.end(), {{&layer.feed_forward.router.matrix},
                             layer.feed_forward.dense.expansion_use(1),
                             layer.feed_forward.dense.contraction_use(1)});
  }
  if (with_logits) uses.push_back({&head.matrix});
  return uses;
}

DecoderWeights::DecoderWeights(const DecoderConfig& config, WeightLoader& loader) {
  const TensorNames& names = config.names;
  const auto weight = [](std::string_view prefix, std::string_view name) {
    return fmt::format("{}{}.weight", prefix, name);
  };
  const std::string_view body =
      spelling(loader, names.bodies, [&](auto prefix) { return weight(prefix, names.final_norm); });
  const std::string head_name =
      weight("", spelling(loader, names.heads, [&](auto name) { return weight("", name); }));

  // Of two tied tensors, a checkpoint may hold either or both. If both differ, transformers unties them.
  std::string embedding_name = weight(body, names.embedding);
  if (config.tied_head && !loader.has(embedding_name) && loader.has(head_name)) embedding_name = head_name;
  const bool tied = config.tied_head && (embedding_name == head_name || !loader.has(head_name) ||
                                         loader.skip_if_copy(head_name, embedding_name));
  embedding = loader.matrix(loader.view(embedding_name, config.vocabulary, config.hidden),
                            tied ? Care::kDelicate : Care::kUsual);
  if (!names.positions.empty())
    positions = loader.matrix(loader.view(weight(body, names.positions), config.max_positions, config.hidden),
                              Care::kDelicate);

  for (const LayerConfig& layer : config.layers) {
    Reader reader(config, loader, fmt::format("{}{}{}.", body, names.layers, layers.size()));
    layers.push_back({reader.attention(), reader.feed_forward(layer)});
  }
  final_norm = Reader(config, loader, std::string(body)).norm(names.final_norm, config.hidden);
  head.matrix =
      tied ? embedding
           : loader.matrix(loader.view(head_name, config.vocabulary, config.hidden), Care::kDelicate);
  loader.refuse_unused(names.ignored);
}

}  // namespace zubda
