#include "encoders/running/joining.h"

namespace zubda::encoders {
namespace {

/// These, twice over, stay in the L1 cache.
size_t rows_at_once(const Shape& shape) { return divide_up(2048, shape.stride); }

void multiply_row(float* __restrict values, const float* __restrict by, size_t count) {
  for (size_t i = 0; i < count; ++i) values[i] *= by[i];
}

}  // namespace

size_t joining_bytes(const Shape& shape) { return 2 * rows_at_once(shape) * shape.stride * sizeof(float); }

void join(cpu::Workers& workers, const Batch& batch, const Node& node, const cpu::EncoderRows& in,
          const cpu::EncoderRows& second, const Shape& second_shape, const cpu::EncoderRows& out) {
  constexpr size_t kPiecesInTask = 8;
  const cpu::EncoderKernels& kernels = workers.kernels.encoders;
  const size_t stride = node.shape.stride;
  const size_t at_once = rows_at_once(node.shape);
  const std::span<const size_t> starts = batch.starts(node.shape);
  // An activation need not keep the spare channels at 0.
  std::vector<float> factors = node.factors;
  if (factors.empty() && node.activation != Activation::kNone) factors.assign(node.shape.channels, 1);
  factors.resize(factors.empty() ? 0 : stride);
  const bool only_rounds = !in.coded && !node.residual && node.activation == Activation::kNone && out.coded;

  const auto run_piece = [&](size_t first, size_t rows, float* values) {
    const size_t count = rows * stride;
    auto* codes = reinterpret_cast<uint8_t*>(row_at(out, first));
    if (only_rounds && factors.empty())
      return kernels.round(floats_at(in, first), nullptr, count, out.grid, codes);
    for (size_t row = 0; only_rounds && row < rows; ++row)
      kernels.round(floats_at(in, first + row), factors.data(), stride, out.grid, codes + row * stride);
    if (only_rounds) return;
    float* __restrict other = values + at_once * stride;
    in.coded ? kernels.read(from_corner(in, first, 0), rows, stride, values)
             : read_floats(in, first, count, values);
    if (second_shape != node.shape) {
      for (size_t row = first; row < first + rows;) {
        const size_t item = std::ranges::upper_bound(starts, row) - starts.begin() - 1;
        kernels.read(from_corner(second, item, 0), 1, stride, other);
        for (; row < std::min(first + rows, starts[item + 1]); ++row)
          multiply_row(values + (row - first) * stride, other, stride);
      }
    } else if (node.residual) {
      kernels.read(from_corner(second, first, 0), rows, stride, other);
      if (node.op == Op::kGate) multiply_row(values, other, count);
      for (size_t i = 0; node.op == Op::kRound && i < count; ++i) values[i] += other[i];
    }
    if (node.activation != Activation::kNone)
      workers.kernels.activate(node.activation, values, nullptr, count);
    for (size_t at = 0; !factors.empty() && at < count; at += stride)
      multiply_row(values + at, factors.data(), stride);
    out.coded ? kernels.round(values, nullptr, count, out.grid, codes)
              : void(std::copy_n(values, count, floats_at(out, first)));
  };
  workers.pool.run(divide_up(starts.back(), at_once * kPiecesInTask), [&](size_t task, size_t thread) {
    auto* values = workers.own_scratch[thread].at_least<float>(joining_bytes(node.shape) / sizeof(float));
    const size_t end = std::min(starts.back(), (task + 1) * at_once * kPiecesInTask);
    for (size_t first = task * at_once * kPiecesInTask; first < end; first += at_once)
      run_piece(first, std::min(at_once, end - first), values);
  });
}

}  // namespace zubda::encoders
