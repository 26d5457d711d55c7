#pragma once

#include "models/blocks/layer_reader.h"
#include "models/pass_state.h"

namespace zubda {

/// A router, the experts that it chooses among, and any shared ones.
class ExpertsBlock final : public Block {
 public:
  explicit ExpertsBlock(LayerReader& reader);

  std::string_view name() const override { return "experts"; }
  std::vector<MatrixGroup> matrices() const override;
  size_t room_bytes(size_t tokens) const override;
  void widen(Workload& workload) const override;
  void finish(const PassState& pass, std::span<const KvSpan> spans) const override;

  /// Those that another process holds are empty.
  std::span<const Mlp> experts() const { return experts_; }

  // Instead of finish(), in this order, for experts that run on other ranks:
  /// [tokens][experts per token]. The experts' input is left in the pass's scratch.
  std::vector<WeightedRow> choose(const PassState& pass) const;
  void run_shared_experts(const PassState& pass) const { run_together(pass, {}, {}, true); }
  Rows results(const PassState& pass) const { return buffers_of(pass).slot_results; }
  /// `terms` are [tokens][experts per token] rows of results().
  void add_results(const PassState& pass, std::span<const WeightedRow> terms) const;

 private:
  /// A slot is a pair of a token and one of its experts.
  struct Buffers {
    // These three lie in the same place in every layer.
    Rows router_input;     ///< [tokens][hidden], if it is not the experts' input
    Rows router_logits;    ///< [tokens][experts]
    Buffer choices;        ///< [slots], by token
    Rows shared_input;     ///< [tokens][hidden], if it is not the experts' input. Later, its own result.
    Rows shared_gate;      ///< [tokens][1], if there is one
    Rows shared_expanded;  ///< [tokens][shared experts' width]
    Rows slot_expanded;    ///< [slots][expert width]
    Rows slot_results;     ///< [slots][hidden]
    Rows sum;              ///< Of the experts' results, if it is not added straight to the residual stream.
  };

  void read_router(LayerReader& reader);
  Buffers take_buffers(Room& room) const;
  Buffers buffers_of(const PassState& pass) const;
  void score(const PassState& pass) const;
  std::vector<WeightedRow> read_choices(const PassState& pass) const;
  void rank(const PassState& pass, Rows in) const;
  void guess_next_experts(const PassState& pass) const;
  /// Where the experts' results are added up, and what they are multiplied by.
  std::pair<Rows, float> sum_of(const PassState& pass) const;
  void run_together(const PassState& pass, const Assignment& assignment, std::span<const size_t> experts,
                    bool is_first) const;
  void end_sum(const PassState& pass) const;

  const DecoderConfig& config_;
  Norm norm_;
  Norm out_norm_;
  Norm router_norm_;
  Linear router_;
  Buffer choice_bias_;
  Norm shared_norm_;
  Linear shared_gate_;
  Mlp shared_;
  Norm shared_out_norm_;
  Linear latent_in_;
  std::vector<Mlp> experts_;
  Linear latent_out_;
  Norm experts_out_norm_;
  size_t sum_width_;  ///< 0 if results are added straight to the residual stream.
  Buffer zeros_;      ///< F32 [sum_width_]
};

}  // namespace zubda
