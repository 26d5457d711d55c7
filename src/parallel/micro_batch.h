#pragma once

#include "models/blocks/attention_block.h"
#include "models/blocks/feed_forward_block.h"
#include "models/pass.h"
#include "parallel/dispatch.h"
#include "parallel/rank_context.h"

namespace zubda::parallel {

/// A token of a batch.
struct BatchToken {
  uint32_t entry;
  int32_t id;
  int32_t position;
  bool wants_logits;
};

/// The batch that micro-batches are cut from, and the buffers that they take turns at.
struct SharedBatch {
  /// Floats in a row of `keys_and_values`, and in a message.
  static size_t kv_floats(const KvLayout& layout) {
    return round_up(layout.key_width * layout.heads, kPanelRows) +
           round_up(layout.stored_value_width() * layout.heads, kPanelRows);
  }

  RankContext& rank_context;
  const Decoder& decoder;
  Rows keys_and_values;  ///< [tokens][keys, values]
  Rows expert_inputs;    ///< [tokens][hidden]. A micro-batch has the rows of its own tokens' numbers.

  std::span<const BatchEntry> entries = {};
  PassObserver* observer = nullptr;
  std::vector<BatchToken> tokens = {};
};

/// Copies rows to the host as they lie, with their padding, and back; unless they lie just there.
void read_rows(Backend& backend, Rows from, std::byte* to);
void write_rows(Backend& backend, const std::byte* from, Rows to);

/// One rank's part in a micro-batch. Each stage ends by starting an exchange, for which the next stage waits,
/// so that other micro-batches can be computed in between.
class MicroBatch {
 public:
  /// The most that a rank sends or gets in one exchange.
  struct Mail {
    Mail(const RankContext& rank_context, const Decoder& decoder, size_t tokens, size_t own_tokens);
    size_t out_bytes;
    size_t in_bytes;
  };

  /// The back end's buffers for a rank's tokens.
  struct Buffers {
    Buffers(const Decoder& decoder, Arena& arena, size_t own_tokens);
    PassState state;
    AttentionBlock attention;
    FeedForwardBlock feed_forward;
  };

  MicroBatch(SharedBatch& batch, Cut cut, Arena& arena, std::span<std::byte>& mail_room);
  MicroBatch(const MicroBatch&) = delete;
  MicroBatch& operator=(const MicroBatch&) = delete;

  /// Runs a stage of dense work. False once the tokens are on their way to experts, or through the last
  /// layer.
  bool advance();
  size_t layer() const { return own_.state.step.layer; }
  const Dispatch& dispatch() const { return dispatch_; }

  /// Waits for the tokens that chose this rank's experts, and puts them into the expert inputs.
  void take_tokens();
  size_t first_input_row() const { return cut_.first; }
  /// Where a row of the results to be sent goes. This rank's own go straight to where they would arrive.
  std::byte* result_row(size_t row) const;
  void send_results();

  /// After the last layer, only the tokens whose logits are wanted are left.
  const TokenPartition& partition() const { return partition_; }
  size_t first_token() const { return cut_.first; }
  Rows residual() const { return own_.state.residual.first(own_.state.rows); }

 private:
  enum class Stage { kStart, kKeysSent, kChoicesSent, kResultsSent, kWaiting };
  const BatchToken& token(size_t number) const { return batch_.tokens[cut_.first + number]; }
  std::span<const uint32_t> own_tokens() const { return partition_.tokens_of(world_.rank()); }
  size_t row_bytes() const { return own_.state.residual.stride * sizeof(float); }
  /// Stretches of consecutive tokens of one sequence, with its pages.
  std::vector<KvSpan> spans_of(std::span<const uint32_t> tokens) const;
  Rows arriving_tokens() const;
  Rows arriving_results() const;

  void embed();
  void begin_layer(size_t layer);
  void store_keys();
  void keep_only_outputs();
  void attend();
  void send_choices();
  void report_choices(std::span<const WeightedRow> choices) const;
  void send_tokens();
  void add_results();

  SharedBatch& batch_;
  World& world_;
  Backend& backend_;
  Cut cut_;
  TokenPartition partition_;
  Buffers own_;
  std::byte* outbox_;
  std::byte* inbox_;

  Stage stage_ = Stage::kStart;
  size_t expert_layers_done_ = 0;
  std::unique_ptr<Transfer> transfer_;
  std::vector<std::span<const Buffer>> pages_;  ///< This layer's, by entry from the first token's.
  Dispatch dispatch_;
};

}  // namespace zubda::parallel
