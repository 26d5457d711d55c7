#pragma once

#include <array>
#include <functional>
#include <map>

#include "backend/backend.h"
#include "base/virtual_memory.h"
#include "quantize/training/algebra.h"
#include "quantize/training/gradients.h"

namespace zubda {

struct ProductGradient {
  const Matrix* matrix;
  Dense outputs;  ///< The gradient at the product's outputs, [tokens][rows].
};

/// Does the products of a recorded pass, and receives what its gradients are made from.
class Learner {
 public:
  virtual ~Learner() = default;
  /// Adds to `out` the product of `in` and the matrix's transpose, or if `backward`, the matrix itself.
  virtual void multiply(const Matrix& matrix, bool backward, const View& in, const View& out) = 0;
  /// Shows what a matrix is about to be multiplied with.
  virtual void on_inputs(const Matrix& /*matrix*/, const View& /*inputs*/) {}
  /// A matrix's gradient is the transpose of its `outputs` times `inputs`.
  virtual void on_products(const View& inputs, std::span<const ProductGradient> products) = 0;
};

/// A back end that passes operations on to the CPU's and, while recording, keeps what is needed to run them
/// backward. So any model that is written over the back-end interface can be trained. Sequences must be
/// recorded whole, and whatever the host decides, such as the weights of experts, counts as constant.
class Tape final : public Backend {
 public:
  Tape(Backend& cpu, const Algebra& algebra) : cpu_(cpu), algebra_(algebra) {}

  /// Until backward(), products use the learner's weights.
  void record(Learner& learner);
  static View values(Rows rows);
  /// Zero until it is set. backward() turns the gradients of the last outputs into those of the first inputs.
  View gradient(Rows rows);
  /// Gives a gradient and zeroes it.
  Dense take_gradient(Rows rows);
  void backward();
  /// Stops recording, and forgets the pass.
  void discard();
  /// The keys and the values that store_kv() was last given.
  const std::array<Rows, 2>& last_stored() const { return last_stored_; }

  std::string_view name() const override { return cpu_.name(); }
  std::unique_ptr<Memory> allocate(size_t bytes) override { return cpu_.allocate(bytes); }
  uint64_t scratch_bytes(const Workload& workload) const override { return cpu_.scratch_bytes(workload); }
  void release_scratch() override { cpu_.release_scratch(); }
  void write(std::span<const std::byte> from, Buffer to) override;
  void read(Buffer from, std::span<std::byte> to) override { cpu_.read(from, to); }
  void copy(Buffer from, Buffer to) override { cpu_.copy(from, to); }
  /// Not recorded: a lookup's gradient is that of its output.
  void embed(const Matrix& table, std::span<const int32_t> ids, float scale, Rows out) override {
    cpu_.embed(table, ids, scale, out);
  }

  void route(Rows logits, const Routing& routing, Buffer bias, Buffer choices) override {
    cpu_.route(logits, routing, bias, choices);
  }

  void gather(Rows in, std::span<const uint32_t> indices, Rows out) override;
  void add(Rows in, Rows out) override;
  void add_weighted(Rows in, std::span<const WeightedRow> terms, float scale, Rows out) override;
  void normalize(Rows in, const Norm& norm, Rows out) override;
  void project(std::span<const ProjectionGroup> groups) override;
  void rotate(Rows rows, const Rotation& rotation, Rows angles) override;
  void store_kv(Rows keys, Rows values, const KvLayout& layout, std::span<const KvSpan> spans) override;
  void attend(Rows queries, const Attention& attention, std::span<const KvSpan> spans, Rows out) override;
  void gate(Activation activation, Rows gates, Rows values) override;
  void match(Rows first, Rows second, Rows out) override;
  void convolve(Rows rows, const Convolution& convolution, std::span<const KvSpan> spans) override;
  void recur(const RecurrenceRows& rows, const Recurrence& recurrence,
             std::span<const KvSpan> spans) override;
  void select(Rows queries, Rows weights, const Indexer& indexer, std::span<const KvSpan> spans,
              const Selection& selection) override {
    cpu_.select(queries, weights, indexer, spans, selection);
  }

 private:
  struct RecordedGroup;
  void record_group(const ProjectionGroup& group);
  void reverse_group(RecordedGroup& group);

  Backend& cpu_;
  const Algebra& algebra_;
  Learner* learner_ = nullptr;
  std::array<Rows, 2> last_stored_;
  std::vector<std::function<void()>> steps_;
  std::map<const Memory*, VirtualMemory> gradients_;  ///< Laid out like the memory itself.
  /// What store_kv() put into each KV cache, by the place of its latest page.
  std::map<std::pair<const Memory*, size_t>, std::shared_ptr<AttentionRecord>> caches_;
};

}  // namespace zubda
