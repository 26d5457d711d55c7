#include "engine/engine.h"

#include <algorithm>
#include <unordered_set>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/float16.h"
#include "base/interrupt.h"

namespace zubda {
namespace {

class LogitsRelay final : public PassObserver {
 public:
  LogitsRelay(size_t first_feed, KvType kv, MappedRuns* mapped, LogitsSink sink)
      : first_feed_(first_feed), kv_(kv), mapped_(mapped), sink_(sink) {}

  void on_logits(size_t entry, size_t position, std::span<const float> logits) override {
    if (mapped_ != nullptr) mapped_->check();
    if (!all_finite(logits)) {
      fail("the model gave NaN or infinite logits at position {}: {}", position,
           kv_ == KvType::kF16 ? "its weights are damaged, or its keys or values overflow F16; try --kv f32"
                               : "its weights are damaged; download them again");
    }
    sink_(first_feed_ + entry, position, logits);
  }

 private:
  size_t first_feed_;
  KvType kv_;
  MappedRuns* mapped_;
  LogitsSink sink_;
};

/// The weights that one token does not read.
uint64_t idle_bytes(const Decoder& decoder, const ResidentWeights& resident) {
  const DecoderWeights& weights = decoder.weights();
  const Routing& routing = decoder.config().routing;
  uint64_t expert_bytes = 0;
  for (const LayerWeights& layer : weights.layers) {
    for (const Mlp& expert : layer.feed_forward.experts) {
      for (const Linear* linear : expert.linears()) expert_bytes += resident.bytes_of(linear->matrix);
    }
  }
  const bool tied = weights.head.matrix.first_run == weights.embedding.first_run;
  return (tied ? 0 : resident.bytes_of(weights.embedding)) + resident.bytes_of(weights.positions) +
         (expert_bytes == 0 ? 0 : expert_bytes / routing.experts * (routing.experts - routing.chosen));
}

}  // namespace

size_t context_for(const DecoderConfig& config, const EngineOptions& options) {
  if (options.context > config.max_positions) {
    fail("a context of {} tokens is beyond this model's limit of {} (config.json); lower --context",
         options.context, config.max_positions);
  }
  return options.context != 0 ? options.context : std::min(config.max_positions, kDefaultContext);
}

Engine::Engine(const ModelTensors& tensors, const DecoderConfig& config, const EngineOptions& options)
    : context_(context_for(config, options)),
      batch_(options.batch),
      pool_(options.threads),
      backend_(make_cpu_backend(cpu::choose_instruction_set(options.isa), pool_)),
      arena_(*backend_) {
  if (batch_ == 0 || batch_ > kMaxBatch) fail_usage("the batch must be from 1 to {} tokens", kMaxBatch);
  WeightLoader loader(tensors, options.weights, *backend_, arena_, weights_);
  if (const PackedFile* packed = tensors.source().packed();
      options.map && packed != nullptr && packed->index().form != PackedForm::kArchive) {
    mapped_ = std::make_unique<MappedRuns>(*packed);
    loader.borrow_from(*mapped_);
  }
  decoder_ = std::make_unique<Decoder>(config, loader, *backend_, arena_, options.kv, context_);
  loader.load_matrices(pool_);
  if (mapped_) mapped_->settle();
  pass_ = std::make_unique<ForwardPass>(*decoder_, arena_, batch_);

  summary_ = {loader.format_names(), loader.lossy(), loader.weight_count(),
              weights_.bytes() + loader.vector_bytes(), 0};
  summary_.bytes_per_step = summary_.bytes - idle_bytes(*decoder_, weights_);
}

Sequence Engine::new_sequence() {
  Sequence sequence;
  sequence.state_ = decoder_->new_state();
  return sequence;
}

void Engine::check(std::span<const Feed> feeds) const {
  std::unordered_set<const Sequence*> seen;
  for (const Feed& feed : feeds) {
    if (!seen.insert(feed.sequence).second) fail("Engine::feed: a sequence appears twice");
    if (feed.logit_count > feed.tokens.size()) {
      fail("Engine::feed: {} logits are wanted of {} tokens", feed.logit_count, feed.tokens.size());
    }
    if (const size_t length = feed.sequence->length() + feed.tokens.size(); length > context_) {
      fail("{} tokens do not fit in the context of {}; raise --context", length, context_);
    }
    for (const TokenId token : feed.tokens) {
      if (token < 0 || static_cast<size_t>(token) >= vocabulary()) {
        fail("token {} is outside the model's vocabulary of {}; check that tokenizer.json is of this model",
             token, vocabulary());
      }
    }
  }
}

void Engine::feed(std::span<const Feed> feeds, LogitsSink sink) {
  check(feeds);
  std::vector<BatchEntry> entries;  // Of consecutive feeds, from first_feed on.
  size_t first_feed = 0;
  size_t room = batch_;
  for (size_t index = 0; index < feeds.size(); ++index) {
    std::span<const TokenId> rest = feeds[index].tokens;
    do {
      if (room == 0) {
        run_batch(entries, feeds, first_feed, sink);
        entries.clear();
        first_feed = index;
        room = batch_;
      }
      const size_t count = std::min(room, rest.size());
      const size_t later = rest.size() - count;
      const size_t wanted = std::clamp(feeds[index].logit_count, later, rest.size()) - later;
      entries.push_back({&feeds[index].sequence->state_, rest.first(count), wanted});
      rest = rest.subspan(count);
      room -= count;
    } while (!rest.empty());
  }
  if (room < batch_) run_batch(entries, feeds, first_feed, sink);
}

void Engine::run_batch(std::span<const BatchEntry> entries, std::span<const Feed> feeds, size_t first_feed,
                       LogitsSink sink) {
  feeds = feeds.subspan(first_feed, entries.size());
  LogitsRelay relay(first_feed, decoder_->kv_layout().type, mapped_.get(), sink);
  if (mapped_) mapped_->check();
  try {
    for (pass_->begin(entries, relay); !pass_->done(); pass_->step()) throw_if_interrupted();
  } catch (...) {
    for (const Feed& feed : feeds) feed.sequence->truncate(feed.sequence->length());  // Evens out the layers.
    if (mapped_) mapped_->check();  // If the file has changed, that is the cause.
    throw;
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    std::vector<TokenId>& tokens = feeds[i].sequence->tokens_;
    tokens.insert(tokens.end(), entries[i].tokens.begin(), entries[i].tokens.end());
  }
}

}  // namespace zubda
