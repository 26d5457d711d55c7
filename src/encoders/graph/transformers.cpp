#include <algorithm>

#include "base/error.h"
#include "encoders/graph/families.h"
#include "models/families/common_fields.h"

namespace zubda::encoders {
namespace {

struct LayerNames {
  const char* layer;
  std::array<const char*, 3> inputs;  ///< Queries, keys, values; or one layer for all.
  const char* mix;
  const char* attention_norm;
  const char* up;
  const char* down;
  const char* mlp_norm;
};

constexpr LayerNames kBert = {
    "encoder.layer.",         {"attention.self.query", "attention.self.key", "attention.self.value"},
    "attention.output.dense", "attention.output.LayerNorm",
    "intermediate.dense",     "output.dense",
    "output.LayerNorm"};
constexpr LayerNames kDistilBert = {
    "transformer.layer.", {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
    "attention.out_lin",  "sa_layer_norm",
    "ffn.lin1",           "ffn.lin2",
    "output_layer_norm"};
constexpr LayerNames kMpnet = {
    "encoder.layer.",     {"attention.attn.q", "attention.attn.k", "attention.attn.v"},
    "attention.attn.o",   "attention.LayerNorm",
    "intermediate.dense", "output.dense",
    "output.LayerNorm"};
constexpr LayerNames kVit = {
    "encoder.layer.",
    {"attention.attention.query", "attention.attention.key", "attention.attention.value"},
    "attention.output.dense",
    "layernorm_before",
    "intermediate.dense",
    "output.dense",
    "layernorm_after"};

constexpr LayerNames kTimmVit = {"blocks.", {"attn.qkv"}, "attn.proj", "norm1",
                                 "mlp.fc1", "mlp.fc2",    "norm2"};
constexpr LayerNames kTorchvisionVit = {"encoder.layers.encoder_layer_",
                                        {"self_attention.in_proj"},
                                        "self_attention.out_proj",
                                        "ln_1",
                                        "mlp.0",
                                        "mlp.3",
                                        "ln_2"};

struct VitNames {
  const char* patches;
  const char* class_token;
  const char* positions;
  const char* norm;
  const char* head;
};

struct Encoder {
  const LayerNames& names;
  size_t layers;
  size_t heads;
  Activation activation;
  float epsilon;
  bool norms_first = false;
  std::vector<float> distance_bias = {};
};

Encoder read_encoder(const JsonField& config, const LayerNames& names) {
  return {names, static_cast<size_t>(config["num_hidden_layers"].integer_or(12, 1, kMaxLayers)),
          static_cast<size_t>(config["num_attention_heads"].integer_or(12, 1, kMaxHeads)),
          read_activation(config["hidden_act"], "gelu"), read_epsilon(config["layer_norm_eps"], 1e-12)};
}

/// Gives one row for each item. Where that is the first token's, the last layer works on no other.
size_t add_layers(const Encoder& encoder, Op pooling, size_t latest, Builder& builder) {
  const LayerNames& names = encoder.names;
  for (size_t layer = 0; layer < encoder.layers; ++layer) {
    const auto named = [&](const char* part) { return fmt::format("{}{}.{}", names.layer, layer, part); };
    const auto norm_if = [&](bool wanted, const char* part, size_t input) {
      return wanted ? builder.normalize(named(part), input, encoder.epsilon) : input;
    };
    const bool first_only = pooling == Op::kFirst && layer + 1 == encoder.layers;
    const size_t inputs = builder.linear(
        names.inputs[1] == nullptr
            ? std::vector{named(names.inputs[0])}
            : std::vector{named(names.inputs[0]), named(names.inputs[1]), named(names.inputs[2])},
        norm_if(encoder.norms_first, names.attention_norm, latest));
    const size_t attended = builder.add({.op = Op::kAttend,
                                         .input = inputs,
                                         .bias = encoder.distance_bias,
                                         .heads = encoder.heads,
                                         .first_only = first_only});
    if (first_only) latest = builder.add({.op = Op::kFirst, .input = latest});
    latest = norm_if(!encoder.norms_first, names.attention_norm,
                     builder.linear({named(names.mix)}, attended, Activation::kNone, latest));
    const size_t wide = builder.linear(
        {named(names.up)}, norm_if(encoder.norms_first, names.mlp_norm, latest), encoder.activation);
    latest = norm_if(!encoder.norms_first, names.mlp_norm,
                     builder.linear({named(names.down)}, wide, Activation::kNone, latest));
  }
  return pooling == Op::kFirst ? latest : builder.add({.op = pooling, .input = latest});
}

/// The table from row `skipped` on, with `extra` added to its first `extended` rows.
Weights shifted(const Weights& table, size_t skipped, const std::vector<float>& extra, size_t extended) {
  return table.some_rows(skipped, table.rows - std::min(skipped, table.rows))
      .changed([=](size_t row, std::span<float> values) {
        for (size_t i = 0; row < extended && i < values.size(); ++i) values[i] += extra[i];
      });
}

void build_text(const Config& config, const Encoder& encoder, size_t first_position, bool has_types,
                Builder& builder) {
  const JsonField field = config.json;
  refuse_if_set(field["is_decoder"]);
  if (field["position_embedding_type"].string_or("absolute") != "absolute")
    field["position_embedding_type"].refuse("must be absolute");
  builder.allow_prefix(config.family == "xlm-roberta" ? "roberta." : config.family + ".");
  const Weights words = builder.matrix("embeddings.word_embeddings.weight", 0);
  Weights positions = builder.matrix("embeddings.position_embeddings.weight", words.columns);
  if (!has_types && first_position != 0) positions = shifted(positions, first_position, {0}, 0);
  // The first token type is added to the positions, and a pair's second text gets the difference.
  std::vector<float> second_type;
  if (has_types) {
    const Weights types = builder.matrix("embeddings.token_type_embeddings.weight", words.columns);
    const std::vector<float> first_type = types.read(0, 1).values;
    positions = shifted(positions, first_position, first_type, positions.rows);
    if (config.has_token_types() && types.rows > 1) second_type = types.read(1, 1).values;
    for (size_t i = 0; i < second_type.size(); ++i) second_type[i] -= first_type[i];
    if (config.has_token_types() && types.rows == 1)
      field["type_vocab_size"].refuse("must be 1, since the weights have one token type");
  }
  size_t latest = builder.add({.op = Op::kEmbed,
                               .name = "embeddings.word_embeddings",
                               .weights = words,
                               .shape = {.height = std::min(positions.rows, config.most_tokens)}});
  latest = builder.add({.op = Op::kPosition,
                        .name = "embeddings.position_embeddings",
                        .input = latest,
                        .weights = positions,
                        .bias = second_type});
  latest = add_layers(encoder, config.pooling,
                      builder.normalize("embeddings.LayerNorm", latest, encoder.epsilon), builder);
  builder.graph.features = config.unit_length ? builder.add({.op = Op::kUnit, .input = latest}) : latest;
  if (config.task != Task::kWholeInput)
    builder.classify(config.task == Task::kTokens ? "classifier" : "qa_outputs",
                     builder.graph.nodes[latest].input, config);
}

/// MPNet's table has 16 buckets for keys up to the query, and 16 for later ones. Of each, 8 are for single
/// distances, and the others begin at 8 times the powers of the root of 2.
std::vector<float> bias_by_distance(const std::vector<float>& buckets, size_t heads) {
  constexpr int kBucketStarts[] = {1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91};
  constexpr int kReach = 91;
  std::vector<float> bias;
  for (size_t head = 0; head < heads; ++head) {
    for (int distance = -kReach; distance <= kReach; ++distance) {
      const auto bucket = std::ranges::upper_bound(kBucketStarts, std::abs(distance)) - kBucketStarts;
      bias.push_back(buckets[(bucket + (distance > 0 ? 16 : 0)) * heads + head]);
    }
  }
  return bias;
}

void add_tanh_head(const Config& config, const std::string& hidden, const std::string& head,
                   Builder& builder) {
  if (!config.classifies) return;
  builder.classify(head,
                   builder.add({.op = Op::kTanh, .input = builder.linear({hidden}, builder.graph.features)}),
                   config);
}

void build_patches(const VitNames& names, const Encoder& encoder, const Config& config, Builder& builder) {
  size_t latest = builder.add(builder.convolution(names.patches, "", 0, 0));
  const Shape patches = builder.graph.shape_of(latest);
  const Weights positions = builder.matrix(names.positions, patches.channels);
  if (positions.rows != patches.rows() + 1)
    fail(
        "{} has {} positions, but its pictures' size makes {} patches; correct that in its "
        "preprocessor_config.json, or with --crop",
        config.folder.string(), positions.rows, patches.rows());
  latest =
      builder.add({.op = Op::kPosition,
                   .name = names.positions,
                   .input = latest,
                   .weights = shifted(positions, 0, builder.floats(names.class_token, patches.channels), 1)});
  builder.graph.features =
      builder.normalize(names.norm, add_layers(encoder, Op::kFirst, latest, builder), encoder.epsilon);
  builder.classify(names.head, builder.graph.features, config);
}

}  // namespace

void build_bert(const Config& config, Builder& builder) {
  build_text(config, read_encoder(config.json, kBert), 0, true, builder);
  add_tanh_head(config, "pooler.dense", "classifier", builder);
}

void build_roberta(const Config& config, Builder& builder) {
  build_text(config, read_encoder(config.json, kBert),
             config.json["pad_token_id"].integer_or(1, 0, kMaxTokens) + 1, true, builder);
  add_tanh_head(config, "classifier.dense", "classifier.out_proj", builder);
}

void build_mpnet(const Config& config, Builder& builder) {
  constexpr int64_t kBuckets = 32;
  constexpr size_t kFirstPosition = 2;  // Whatever pad_token_id is.
  config.json["relative_attention_num_buckets"].integer_or(kBuckets, kBuckets, kBuckets);
  Encoder encoder = read_encoder(config.json, kMpnet);
  builder.allow_prefix("mpnet.");
  encoder.distance_bias = bias_by_distance(
      builder.floats("encoder.relative_attention_bias.weight", kBuckets * encoder.heads), encoder.heads);
  build_text(config, encoder, kFirstPosition, false, builder);
  add_tanh_head(config, "classifier.dense", "classifier.out_proj", builder);
}

void build_distilbert(const Config& config, Builder& builder) {
  const JsonField field = config.json;
  const Encoder encoder = {kDistilBert, static_cast<size_t>(field["n_layers"].integer_or(6, 1, kMaxLayers)),
                           static_cast<size_t>(field["n_heads"].integer_or(12, 1, kMaxHeads)),
                           read_activation(field["activation"], "gelu"), 1e-12F};
  build_text(config, encoder, 0, false, builder);
  if (config.classifies)
    builder.classify("classifier",
                     builder.linear({"pre_classifier"}, builder.graph.features, Activation::kRelu), config);
}

void build_vit(const Config& config, Builder& builder) {
  Encoder encoder = read_encoder(config.json, kVit);
  encoder.norms_first = true;
  builder.allow_prefix("vit.");
  build_patches({"embeddings.patch_embeddings.projection", "embeddings.cls_token",
                 "embeddings.position_embeddings", "layernorm", "classifier"},
                encoder, config, builder);
}

bool build_named_vit(std::string_view name, const Config& config, Builder& builder) {
  struct Size {
    const char* pattern;
    size_t width;
    size_t heads;
  };
  constexpr Size kSizes[] = {{"*_tiny_*", 192, 3},
                             {"*_small_*", 384, 6},
                             {"*_b?(ase)_*", 768, 12},
                             {"*_l?(arge)_*", 1024, 16},
                             {"*_h?(uge)_*", 1280, 16}};
  const Size* size =
      std::ranges::find_if(kSizes, [&](const Size& each) { return is_named(name, {each.pattern}); });
  if (size == std::end(kSizes) ||
      !is_named(name, {"@(vit|deit)_+([a-z])_patch+([0-9])_+([0-9])", "vit_[blh]_+([0-9])"}))
    return false;
  const bool of_timm = !builder.has("class_token");
  const LayerNames& layers = of_timm ? kTimmVit : kTorchvisionVit;
  const VitNames names =
      of_timm ? VitNames{"patch_embed.proj", "cls_token", "pos_embed", "norm", "head"}
              : VitNames{"conv_proj", "class_token", "encoder.pos_embedding", "encoder.ln", "heads.head"};
  builder.floats(names.class_token, size->width);  // The heads do not show in the tensors, but go with this.
  const size_t depth = builder.count(
      [&](size_t layer) { return fmt::format("{}{}.{}.weight", layers.layer, layer, layers.up); });
  build_patches(names, {layers, depth, size->heads, Activation::kGelu, 1e-6F, true}, config, builder);
  return true;
}

}  // namespace zubda::encoders
