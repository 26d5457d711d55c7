#include "models/forward_pass.h"

#include <algorithm>

#include "base/error.h"

namespace zubda {
namespace {

/// Tokens in one head step: enough to share the decoding of the head's weights, few enough for their logits.
constexpr size_t kHeadTokens = 96;

using Kind = Step::Kind;

}  // namespace

ForwardPass::ForwardPass(const Decoder& decoder, Arena& arena, size_t max_tokens)
    : decoder_(decoder), backend_(decoder.backend()) {
  const DecoderConfig& config = decoder.config();
  residual_ = arena.take_rows(max_tokens, config.hidden);
  normed_ = arena.take_rows(max_tokens, config.hidden);
  queries_ = arena.take_rows(max_tokens, config.query_heads * config.head_width);
  keys_ = arena.take_rows(max_tokens, config.kv_heads * config.head_width);
  values_ = arena.take_rows(max_tokens, keys_.width);
  attended_ = arena.take_rows(max_tokens, queries_.width);
  expanded_ = arena.take_rows(max_tokens, config.mlp_width);
  angles_ = arena.take_rows(max_tokens, 2 * config.rope.pairs());
  logits_ = arena.take_rows(std::min(max_tokens, kHeadTokens), config.vocabulary);
}

void ForwardPass::begin(std::span<const BatchEntry> entries, PassObserver& observer) {
  entries_ = entries;
  observer_ = &observer;
  spans_.clear();
  outputs_.clear();
  rows_ = emitted_ = 0;
  for (size_t entry = 0; entry < entries.size(); ++entry) {
    const size_t count = entries[entry].tokens.size();
    const size_t first_position = entries[entry].state->front()->length();
    spans_.push_back({rows_, count, first_position, {}});
    rows_ += count;
    for (size_t i = count - entries[entry].logit_count; i < count; ++i)
      outputs_.push_back({entry, first_position + i});
  }
  if (rows_ > residual_.count)
    fail("a batch of {} tokens is larger than the {} planned for", rows_, residual_.count);
  next_ = {Kind::kEmbed, 0};
}

void ForwardPass::step() {
  const Step after = following(next_);
  announce(after);
  switch (next_.kind) {
    case Kind::kEmbed: embed(); break;
    case Kind::kAttention: attend(next_.layer); break;
    case Kind::kMlp: feed_forward(decoder_.weights().layers[next_.layer]); break;
    case Kind::kHead: emit_logits(); break;
    case Kind::kDone: break;
  }
  next_ = after;
}

Step ForwardPass::following(Step step) const {
  const bool last_layer = step.layer + 1 == decoder_.config().layers;
  switch (step.kind) {
    case Kind::kEmbed: return {Kind::kAttention, 0};
    case Kind::kAttention: return {last_layer && outputs_.empty() ? Kind::kDone : Kind::kMlp, step.layer};
    case Kind::kMlp:
      return last_layer ? Step{Kind::kHead, step.layer} : Step{Kind::kAttention, step.layer + 1};
    case Kind::kHead:
      return {emitted_ + logits_.count < outputs_.size() ? Kind::kHead : Kind::kDone, step.layer};
    case Kind::kDone: break;
  }
  return step;
}

void ForwardPass::announce(Step step) const {
  const auto announce_all = [](std::initializer_list<const Linear*> linears) {
    for (const Linear* linear : linears) linear->matrix.source->announce(linear->matrix);
  };
  const LayerWeights& layer = decoder_.weights().layers[step.layer];
  if (step.kind == Kind::kAttention)
    announce_all({&layer.query, &layer.key, &layer.value, &layer.attention_out});
  if (step.kind == Kind::kMlp) announce_all({&layer.gate, &layer.up, &layer.down});
  if (step.kind == Kind::kHead) announce_all({&decoder_.weights().head});
}

void ForwardPass::project(Rows in, std::initializer_list<Projection> projections) {
  for (const Projection& projection : projections) observer_->on_input(next_, *projection.matrix, in);
  backend_.project(in, projections);
}

void ForwardPass::embed() {
  std::vector<int32_t> tokens;
  host_floats_.assign(rows_ * angles_.stride(), 0);
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    tokens.insert(tokens.end(), entries_[entry].tokens.begin(), entries_[entry].tokens.end());
    const KvSpan& span = spans_[entry];
    for (size_t i = 0; i < span.rows; ++i) {
      decoder_.config().rope.angles_at(span.first_position + i,
                                       &host_floats_[(span.first_row + i) * angles_.stride()]);
    }
  }
  backend_.write(std::as_bytes(std::span(host_floats_)), angles_.first(rows_).buffer);
  backend_.embed(decoder_.weights().embedding, tokens, residual_.first(rows_));
}

void ForwardPass::attend(size_t layer) {
  const LayerWeights& weights = decoder_.weights().layers[layer];
  const Attention& attention = decoder_.attention();
  const Rows keys = keys_.first(rows_);
  const Rows values = values_.first(rows_);
  backend_.normalize(residual_.first(rows_), weights.attention_norm, normed_.first(rows_));
  project(normed_.first(rows_),
          {weights.query.into(queries_.first(rows_)), weights.key.into(keys), weights.value.into(values)});
  backend_.rotate(queries_.first(rows_), attention.layout.key_width, angles_.first(rows_));
  backend_.rotate(keys, attention.layout.key_width, angles_.first(rows_));

  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    spans_[entry].pages = (*entries_[entry].state)[layer]->extend(spans_[entry].rows);
  }
  backend_.store_kv(keys, values, attention.layout, spans_);

  if (layer + 1 == decoder_.config().layers) keep_only_outputs();
  backend_.attend(queries_.first(rows_), attention, spans_, attended_.first(rows_));
  project(attended_.first(rows_), {weights.attention_out.onto(residual_.first(rows_))});
}

/// Once the last layer has its keys and values, only the tokens whose logits are wanted go on.
void ForwardPass::keep_only_outputs() {
  if (outputs_.size() == rows_) return;
  std::vector<uint32_t> kept;
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    KvSpan& span = spans_[entry];
    const size_t dropped = span.rows - entries_[entry].logit_count;
    const size_t first_row = kept.size();
    for (size_t i = dropped; i < span.rows; ++i) kept.push_back(span.first_row + i);
    span = {first_row, span.rows - dropped, span.first_position + dropped, span.pages};
  }
  backend_.gather(residual_.first(rows_), kept, residual_.first(kept.size()));
  backend_.gather(queries_.first(rows_), kept, queries_.first(kept.size()));
  rows_ = kept.size();
}

void ForwardPass::feed_forward(const LayerWeights& weights) {
  const Rows normed = normed_.first(rows_);
  const Rows expanded = expanded_.first(rows_);
  backend_.normalize(residual_.first(rows_), weights.mlp_norm, normed);
  observer_->on_input(next_, weights.gate.matrix, normed);
  observer_->on_input(next_, weights.up.matrix, normed);
  backend_.project_gated(normed, weights.gate.into(expanded), weights.up.into(expanded));
  project(expanded, {weights.down.onto(residual_.first(rows_))});
}

void ForwardPass::emit_logits() {
  const size_t count = std::min(logits_.count, outputs_.size() - emitted_);
  backend_.normalize(residual_.slice(emitted_, count), decoder_.weights().final_norm, normed_.first(count));
  project(normed_.first(count), {decoder_.weights().head.into(logits_.first(count))});
  host_floats_.resize(logits_.width);
  for (size_t row = 0; row < count; ++row, ++emitted_) {
    backend_.read(logits_.slice(row, 1).buffer, std::as_writable_bytes(std::span(host_floats_)));
    observer_->on_logits(outputs_[emitted_].entry, outputs_[emitted_].position, host_floats_);
  }
}

}  // namespace zubda
