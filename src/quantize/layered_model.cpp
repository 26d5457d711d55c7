#include "quantize/layered_model.h"

#include <set>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/interrupt.h"

namespace zubda {
namespace {

struct Unobserved final : PassObserver {
  void on_logits(size_t /*entry*/, size_t /*position*/, std::span<const float> /*logits*/) override {}
};

struct NoProducts final : Learner {
  View weights_of(const Matrix& /*matrix*/) override { fail("a norm has no matrices"); }
  void on_products(const View& /*inputs*/, std::span<const ProductGradient> /*products*/) override {}
};

/// Apart from one residual stream.
std::string_view shared_by_layers(const DecoderConfig& config, size_t context) {
  for (const LayerConfig& layer : config.layers) {
    if (layer.kv_from) return "a KV cache";
    if (layer.has(attention_block) && !layer.has(indexer_block) && config.indexer.groups != 0 &&
        context / config.indexer.group_size > config.indexer.groups)
      return "their choice of positions";
  }
  return config.streams != 0             ? "several residual streams"
         : config.layer_input_width != 0 ? "a table of inputs"
                                         : "";
}

}  // namespace

std::vector<const Matrix*> LayeredModel::matrices_of(size_t layer) const {
  std::vector<const Matrix*> all;
  for (const MatrixGroup& group : weights().matrices_of(layer)) {
    for (const MatrixGroup::Member& member : group.members) all.push_back(member.matrix);
  }
  return all;
}

LayeredModel::LayeredModel(const ModelTensors& tensors, const DecoderConfig& config, WeightForm form,
                           const Algebra& algebra, size_t context)
    : algebra_(algebra),
      cpu_(make_cpu_backend({"cpu", &algebra.kernels}, algebra.pool)),
      tape_(*cpu_, algebra),
      arena_(tape_),
      loader_(tensors, form, tape_, arena_, resident_, algebra.pool.size()) {
  if (const std::string_view shared = shared_by_layers(config, context); !shared.empty())
    fail("quantize takes one layer at a time, but this model's layers share {}; use --weights q8 or q4",
         shared);
  loader_.keep_parts_apart();
  decoder_ = std::make_unique<Decoder>(config, loader_, tape_, KvType::kF32);
  pass_ = std::make_unique<ForwardPass>(*decoder_, arena_, context);
  head_inputs_ = arena_.take_rows(kPredictedRows, config.hidden);
  logits_ = arena_.take_rows(kPredictedRows, config.vocabulary);
}

void LayeredModel::hold(const std::vector<const Matrix*>& matrices) {
  std::set<size_t> wanted;
  for (const Matrix* matrix : matrices) wanted.insert(matrix->first_run);
  resident_.load(algebra_.pool, [&](const Matrix& matrix) { return wanted.contains(matrix.first_run); });
}

View LayeredModel::run(std::optional<size_t> layer, const Tokens& tokens, const View& hidden) {
  throw_if_interrupted();
  SequenceState state = decoder_->new_state();
  const BatchEntry entry = {&state, tokens, tokens.size(), 0, tokens.size() > decoder_->short_context()};
  Unobserved observer;
  pass_->begin({&entry, 1}, observer);
  if (layer) {
    pass_->seek(*layer);
    copy(hidden, Tape::values(pass_->residual()));
  }
  do {
    pass_->step();
  } while (pass_->next().kind == Step::Kind::kBlock && pass_->next().layer == layer);
  return Tape::values(pass_->residual());
}

std::vector<Dense> LayeredModel::embed(std::span<const Tokens> sequences) {
  hold({&weights().embedding, &weights().positions});
  std::vector<Dense> hidden;
  for (const Tokens& tokens : sequences) hidden.push_back(Dense::copy_of(run(std::nullopt, tokens, {})));
  return hidden;
}

void LayeredModel::advance(size_t layer, std::span<Dense> hidden) {
  hold(matrices_of(layer));
  for (const Dense& states : hidden) copy(run(layer, Tokens(states.rows), states), states);
}

std::pair<View, View> LayeredModel::predict(const View& hidden) {
  throw_if_interrupted();
  const Rows inputs = head_inputs_.first(hidden.rows);
  copy(hidden, Tape::values(inputs));
  tape_.normalize(inputs, weights().final_norm, inputs);
  const Projection head = weights().logits(logits_.first(hidden.rows));
  const ProjectionGroup group = {inputs, {&head, 1}};
  tape_.project({&group, 1});
  return {Tape::values(inputs), Tape::values(head.out)};
}

Dense LayeredModel::reverse_final_norm(const View& hidden, const View& gradient) {
  const Rows rows = head_inputs_.first(hidden.rows);
  copy(hidden, Tape::values(rows));
  NoProducts learner;
  tape_.record(learner);
  tape_.normalize(rows, weights().final_norm, rows);
  copy(gradient, tape_.gradient(rows));
  tape_.backward();
  return tape_.take_gradient(rows);
}

View LayeredModel::record(size_t layer, const View& hidden, Learner& learner) {
  tape_.record(learner);
  return run(layer, Tokens(hidden.rows), hidden);
}

Dense LayeredModel::reverse(const View& gradient) {
  copy(gradient, tape_.gradient(pass_->residual()));
  tape_.backward();
  return tape_.take_gradient(pass_->residual());
}

}  // namespace zubda
