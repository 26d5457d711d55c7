#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <functional>

#include "backend/cpu/attention.h"
#include "backend/cpu/projection.h"

namespace zubda {
namespace {

using cpu::address;
using cpu::row_of;

/// Pair i is first[i * kStep] and second[i * kStep].
template <size_t kStep>
void turn_pairs(float* __restrict first, float* __restrict second, const float* cos, const float* sin,
                size_t pairs) {
  for (size_t i = 0; i < pairs; ++i) {
    const float x = first[i * kStep];
    const float y = second[i * kStep];
    first[i * kStep] = x * cos[i] - y * sin[i];
    second[i * kStep] = y * cos[i] + x * sin[i];
  }
}

void add_weighted_rows(const Rows& in, std::span<const WeightedRow> terms, float scale, float* out) {
  constexpr size_t kStretch = 256;
  for (size_t first = 0; first < in.width; first += kStretch) {
    const size_t count = std::min(kStretch, in.width - first);
    float sums[kStretch] = {};
    for (const auto& [row, weight] : terms) {
      const float* values = row_of(in, row) + first;
      for (size_t i = 0; i < count; ++i) sums[i] += values[i] * weight;
    }
    for (size_t i = 0; i < count; ++i) out[first + i] += sums[i] * scale;
  }
}

/// Runs each operation at once.
class CpuBackend final : public Backend {
 public:
  CpuBackend(cpu::InstructionSet instruction_set, ThreadPool& pool)
      : name_(instruction_set.name), workers_(*instruction_set.kernels, pool) {}

  std::string_view name() const override { return name_; }

  std::unique_ptr<Memory> allocate(size_t bytes) override { return std::make_unique<cpu::HostMemory>(bytes); }
  uint64_t scratch_bytes(const Workload& workload) const override {
    const size_t threads = workers_.pool.size();
    const cpu::ScratchBytes products = cpu::projection_scratch(workload);
    const cpu::ScratchBytes attention = cpu::attention_scratch(workload, threads);
    // A thread's own scratch is as long as what it touches; the others have room to grow.
    const size_t own = std::max(products.own, attention.own);
    return VirtualMemory::footprint(std::max(products.shared, attention.shared)) +
           threads * (VirtualMemory::block_footprint(own) + VirtualMemory::footprint(products.inputs));
  }
  void release_scratch() override {
    workers_.shared_scratch = {};
    for (VirtualMemory& inputs : workers_.own_inputs) inputs = {};
  }
  void write(std::span<const std::byte> from, Buffer to) override {
    std::memcpy(address(to), from.data(), from.size());
  }
  std::byte* host_address(Buffer buffer) override { return address(buffer); }
  void read(Buffer from, std::span<std::byte> to) override {
    std::memcpy(to.data(), address(from), to.size());
  }
  void copy(Buffer from, Buffer to) override { std::memcpy(address(to), address(from), from.bytes); }

  void embed(const Matrix& table, std::span<const int32_t> ids, float scale, Rows out) override {
    cpu::embed(workers_, table, ids, scale, out);
  }

  void gather(Rows in, std::span<const uint32_t> indices, Rows out) override {
    for (size_t i = 0; i < indices.size(); ++i)
      std::memmove(row_of(out, i), row_of(in, indices[i]), in.width * sizeof(float));
  }

  void add(Rows in, Rows out) override {
    workers_.for_each(in.count, in.width, [&](size_t row) {
      std::transform(row_of(in, row), row_of(in, row) + in.width, row_of(out, row), row_of(out, row),
                     std::plus());
    });
  }

  void add_weighted(Rows in, std::span<const WeightedRow> terms, float scale, Rows out) override {
    const size_t each = terms.size() / out.count;
    workers_.for_each(out.count, each * in.width, [&](size_t row) {
      add_weighted_rows(in, terms.subspan(row * each, each), scale, row_of(out, row));
    });
  }

  void normalize(Rows in, const Norm& norm, Rows out) override {
    const float* bias = norm.bias.empty() ? nullptr : cpu::floats(norm.bias);
    workers_.for_each(in.count, in.width, [&](size_t row) {
      for (size_t at = 0; at < in.width; at += norm.width) {
        workers_.kernels.normalize(row_of(in, row) + at, cpu::floats(norm.gain), bias, norm.epsilon,
                                   norm.width, row_of(out, row) + at);
      }
    });
  }

  void project(std::span<const ProjectionGroup> groups) override { cpu::project(workers_, groups); }

  void route(Rows logits, const Routing& routing, Buffer bias, Buffer choices) override {
    const std::span<const float> shifts(bias.empty() ? nullptr : cpu::floats(bias),
                                        bias.bytes / sizeof(float));
    std::vector<WeightedRow> terms;
    for (size_t row = 0; row < logits.count; ++row)
      route_token(routing, {row_of(logits, row), routing.experts}, shifts, terms);
    write(std::as_bytes(std::span(terms)), choices);
  }

  void rotate(Rows rows, const Rotation& rotation, Rows angles) override {
    const size_t pairs = angles.width / 2;
    workers_.for_each(rows.count, rows.width, [&](size_t row) {
      const float* cos = row_of(angles, row);
      for (size_t at = rotation.first; at < rows.width; at += rotation.head_dim) {
        float* head = row_of(rows, row) + at;
        rotation.interleaved ? turn_pairs<2>(head, head + 1, cos, cos + pairs, pairs)
                             : turn_pairs<1>(head, head + pairs, cos, cos + pairs, pairs);
      }
    });
  }

  void store_kv(Rows keys, Rows values, const KvLayout& layout, std::span<const KvSpan> spans) override {
    cpu::store_kv(workers_, keys, values, layout, spans);
  }

  void attend(Rows queries, const Attention& attention, std::span<const KvSpan> spans, Rows out) override {
    cpu::attend(workers_, queries, attention, spans, out);
  }

 private:
  std::string_view name_;
  cpu::Workers workers_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(cpu::InstructionSet instruction_set, ThreadPool& pool) {
  return std::make_unique<CpuBackend>(instruction_set, pool);
}

}  // namespace zubda
