#include "backend/cpu/cpu_backend.h"

#include "backend/cpu/attention.h"
#include "backend/cpu/projection.h"

namespace zubda {
namespace {

using cpu::address;
using cpu::row_of;

void turn_pairs(float* __restrict first, float* __restrict second, const float* cos, const float* sin,
                size_t pairs) {
  for (size_t i = 0; i < pairs; ++i) {
    const float x = first[i];
    const float y = second[i];
    first[i] = x * cos[i] - y * sin[i];
    second[i] = y * cos[i] + x * sin[i];
  }
}

/// Runs each operation at once.
class CpuBackend final : public Backend {
 public:
  CpuBackend(cpu::InstructionSet instruction_set, ThreadPool& pool)
      : name_(instruction_set.name), workers_(*instruction_set.kernels, pool) {}

  std::string_view name() const override { return name_; }

  std::unique_ptr<Memory> allocate(size_t bytes) override { return std::make_unique<cpu::HostMemory>(bytes); }
  void write(std::span<const std::byte> from, Buffer to) override {
    std::memcpy(address(to), from.data(), from.size());
  }
  void read(Buffer from, std::span<std::byte> to) override {
    std::memcpy(to.data(), address(from), to.size());
  }
  void copy(Buffer from, Buffer to) override { std::memcpy(address(to), address(from), from.bytes); }

  void embed(const Matrix& table, std::span<const int32_t> ids, Rows out) override {
    cpu::embed(workers_, table, ids, out);
  }

  void gather(Rows in, std::span<const uint32_t> indices, Rows out) override {
    for (size_t i = 0; i < indices.size(); ++i)
      std::memmove(row_of(out, i), row_of(in, indices[i]), in.width * sizeof(float));
  }

  void normalize(Rows in, const RmsNorm& norm, Rows out) override {
    workers_.for_each(in.count, in.width, [&](size_t row) {
      workers_.kernels.rms_norm(row_of(in, row), cpu::floats(norm.gain), norm.epsilon, in.width,
                                row_of(out, row));
    });
  }

  void project(Rows in, std::span<const Projection> projections) override {
    cpu::project(workers_, in, projections);
  }

  void project_gated(Rows in, const Projection& gate, const Projection& up) override {
    cpu::project_gated(workers_, in, gate, up);
  }

  void rotate(Rows rows, size_t head_width, Rows angles) override {
    const size_t pairs = angles.width / 2;
    workers_.for_each(rows.count, rows.width, [&](size_t row) {
      const float* cos = row_of(angles, row);
      for (size_t at = 0; at < rows.width; at += head_width) {
        float* head = row_of(rows, row) + at;
        turn_pairs(head, head + pairs, cos, cos + pairs, pairs);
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
