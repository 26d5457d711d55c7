#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/sequence.h"
#include "models/forward_pass.h"

namespace zubda {

constexpr size_t kDefaultContext = 8192;
constexpr size_t kDefaultBatch = 512;
constexpr size_t kMaxBatch = 65536;

/// None of these but `kv` and a lossy form of `weights` changes a bit of the logits.
struct EngineOptions {
  size_t threads = 0;  ///< 0: one for each usable CPU.
  size_t context = 0;  ///< Tokens per sequence. 0: the model's limit or kDefaultContext, whichever is less.
  size_t batch = kDefaultBatch;  ///< Tokens per step.
  WeightForm weights = WeightForm::kLossless;
  std::string isa = "auto";
  KvType kv = KvType::kF16;
  bool map =
      true;  ///< Whether to use a packed file's weights where they lie in the page cache, or to copy them.
};

/// The context that `options` give this model; an error if the model does not allow it.
size_t context_for(const DecoderConfig& config, const EngineOptions& options);

struct WeightSummary {
  std::string form;
  bool lossy = false;
  uint64_t count = 0;
  uint64_t bytes = 0;
  uint64_t bytes_per_step =
      0;  ///< What decoding one token reads: no untied embedding, and only its own experts.

  double bits_per_weight() const { return 8.0 * static_cast<double>(bytes) / static_cast<double>(count); }
};

/// Tokens to append to a sequence.
struct Feed {
  Sequence* sequence;
  std::span<const TokenId> tokens;
  size_t logit_count;  ///< How many of the last tokens' logits are wanted.
};

using LogitsSink = FunctionRef<void(size_t feed, size_t position, std::span<const float> logits)>;

/// A loaded model that advances sequences. One thread at a time may use it.
class Engine {
 public:
  Engine(const ModelTensors& tensors, const DecoderConfig& config, const EngineOptions& options);
  /// Loads a model folder.
  Engine(const Path& folder, const EngineOptions& options)
      : Engine(ModelTensors::open(folder), DecoderConfig::load(folder), options) {}

  Sequence new_sequence();

  /// Runs the feeds, which are of different sequences, in as few batches as hold them. `sink` gets the wanted
  /// logits in order. After an exception, Interrupted included, each sequence holds its finished batches.
  void feed(std::span<const Feed> feeds, LogitsSink sink);
  void feed(const Feed& one, LogitsSink sink) { feed({&one, 1}, sink); }

  const Decoder& decoder() const { return *decoder_; }
  const WeightSummary& weights() const { return summary_; }
  size_t vocabulary() const { return decoder_->config().vocabulary; }
  size_t context() const { return context_; }
  size_t threads() const { return pool_.size(); }
  std::string_view instruction_set() const { return backend_->name(); }

 private:
  void check(std::span<const Feed> feeds) const;
  void run_batch(std::span<const BatchEntry> entries, std::span<const Feed> feeds, size_t first_feed,
                 LogitsSink sink);

  size_t context_;
  size_t batch_;
  ThreadPool pool_;
  std::unique_ptr<Backend> backend_;
  Arena arena_;
  std::unique_ptr<MappedRuns> mapped_;  ///< For a packed model.
  ResidentWeights weights_;
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<ForwardPass> pass_;
  WeightSummary summary_;
};

}  // namespace zubda
