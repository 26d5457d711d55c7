#include "models/forward_pass.h"

#include <algorithm>

#include "base/error.h"

namespace zubda {
namespace {

using Kind = Step::Kind;

}  // namespace

ForwardPass::ForwardPass(const Decoder& decoder, Arena& arena, size_t max_tokens, size_t max_logits)
    : decoder_(decoder),
      backend_(decoder.backend()),
      state_(PassState::take(decoder, arena, max_tokens)),
      attention_(state_, arena, max_tokens),
      feed_forward_(state_, arena, max_tokens),
      logits_(arena.take_rows(std::min({max_tokens, max_logits, kHeadTokens}), decoder.config().vocabulary)),
      host_logits_(logits_.width) {}

void ForwardPass::begin(std::span<const BatchEntry> entries, PassObserver& observer) {
  entries_ = entries;
  state_.observer = &observer;
  spans_.clear();
  outputs_.clear();
  state_.rows = emitted_ = 0;
  for (size_t entry = 0; entry < entries.size(); ++entry) {
    const size_t count = entries[entry].tokens.size();
    const size_t first_position = entries[entry].state->front()->length();
    spans_.push_back({state_.rows, count, first_position, {}});
    state_.rows += count;
    for (size_t i = count - entries[entry].logit_count; i < count; ++i)
      outputs_.push_back({entry, first_position + i});
  }
  if (state_.rows > state_.residual.count)
    fail("a batch of {} tokens is larger than the {} planned for", state_.rows, state_.residual.count);
  state_.step = {Kind::kEmbed, 0};
}

void ForwardPass::step() {
  const Step after = following(state_.step);

  switch (state_.step.kind) {
    case Kind::kEmbed:
      embed();
      state_.weight_source().expect(decoder_.weights().dense_uses(!outputs_.empty()), state_.rows);
      break;
    case Kind::kAttention: attend(state_.step.layer); break;
    case Kind::kMlp: feed_forward_.run_mlp(); break;
    case Kind::kRoute: feed_forward_.route(); break;
    case Kind::kExperts: feed_forward_.run_experts(); break;
    case Kind::kHead: emit_logits(); break;
    case Kind::kDone: break;
  }
  state_.step = after;
}

Step ForwardPass::following(Step step) const {
  const std::vector<LayerConfig>& layers = decoder_.config().layers;
  const bool last_layer = step.layer + 1 == layers.size();
  switch (step.kind) {
    case Kind::kEmbed: return {Kind::kAttention, 0};
    case Kind::kAttention:
      if (last_layer && outputs_.empty()) return {Kind::kDone, step.layer};
      return {layers[step.layer].has_experts ? Kind::kRoute : Kind::kMlp, step.layer};
    case Kind::kRoute: return {Kind::kExperts, step.layer};
    case Kind::kMlp:
    case Kind::kExperts:
      return last_layer ? Step{Kind::kHead, step.layer} : Step{Kind::kAttention, step.layer + 1};
    case Kind::kHead:
      return {emitted_ + logits_.count < outputs_.size() ? Kind::kHead : Kind::kDone, step.layer};
    case Kind::kDone: break;
  }
  return step;
}

void ForwardPass::seek(Step step) {
  attention_.set_positions(positions());
  state_.step = step;
}

std::vector<RopePosition> ForwardPass::positions() const {
  std::vector<RopePosition> all;
  for (size_t entry = 0; entry < spans_.size(); ++entry) {
    for (size_t i = 0; i < spans_[entry].rows; ++i)
      all.push_back({static_cast<int32_t>(spans_[entry].first_position + i), entries_[entry].is_long});
  }
  return all;
}

void ForwardPass::embed() {
  std::vector<int32_t> tokens;
  for (const BatchEntry& entry : entries_)
    tokens.insert(tokens.end(), entry.tokens.begin(), entry.tokens.end());
  const std::vector<RopePosition> places = positions();
  attention_.set_positions(places);
  state_.embed(tokens, places);
}

void ForwardPass::attend(size_t layer) {
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    spans_[entry].pages = (*entries_[entry].state)[layer]->extend(spans_[entry].rows);
  }
  attention_.project();
  backend_.store_kv(attention_.keys(), attention_.values(), decoder_.kv_layout(), spans_);
  if (layer + 1 == decoder_.config().layers.size()) keep_only_outputs();
  attention_.attend(spans_);
}

/// Once the last layer has its keys and values, only the tokens whose logits are wanted go on.
void ForwardPass::keep_only_outputs() {
  if (outputs_.size() == state_.rows) return;
  std::vector<uint32_t> kept;
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    KvSpan& span = spans_[entry];
    const size_t dropped = span.rows - entries_[entry].logit_count;
    const size_t first_row = kept.size();
    for (size_t i = dropped; i < span.rows; ++i) kept.push_back(span.first_row + i);
    span = {first_row, span.rows - dropped, span.first_position + dropped, span.pages};
  }
  backend_.gather(state_.residual, kept, state_.residual.first(kept.size()));
  attention_.keep(kept);
  state_.rows = kept.size();
}

void ForwardPass::emit_logits() {
  const size_t count = std::min(logits_.count, outputs_.size() - emitted_);
  const Use head = {&decoder_.weights().head.matrix};
  if (emitted_ != 0) state_.weight_source().prefetch({&head, 1});
  const Rows normed = state_.scratch.first(count);
  backend_.normalize(state_.residual.slice(emitted_, count), decoder_.weights().final_norm, normed);
  state_.project(normed, {{.linear = &decoder_.weights().head,
                           .out = logits_.first(count),
                           .scale = decoder_.config().logit_scale}});
  for (size_t row = 0; row < count; ++row, ++emitted_) {
    backend_.read(logits_.slice(row, 1).buffer, std::as_writable_bytes(std::span(host_logits_)));
    state_.observer->on_logits(outputs_[emitted_].entry, outputs_[emitted_].position, host_logits_);
  }
}

}  // namespace zubda
