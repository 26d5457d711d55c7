#include "quantize/training/dense.h"

#include <algorithm>

namespace zubda {
namespace {

using Quad = float __attribute__((vector_size(16)));

void transpose_quads(const float* from, size_t from_step, float* to, size_t to_step) {
  Quad in[4];
  for (size_t i = 0; i < 4; ++i) in[i] = load<Quad>(from + i * from_step);
  const Quad low[] = {__builtin_shufflevector(in[0], in[1], 0, 4, 1, 5),
                      __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5)};
  const Quad high[] = {__builtin_shufflevector(in[0], in[1], 2, 6, 3, 7),
                       __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7)};
  store(to, __builtin_shufflevector(low[0], low[1], 0, 1, 4, 5));
  store(to + to_step, __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7));
  store(to + 2 * to_step, __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5));
  store(to + 3 * to_step, __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7));
}

void copy_transposing(const View& from, const View& to) {
  const size_t rows = from.rows / 4 * 4;
  const size_t columns = from.columns / 4 * 4;
  for (size_t column = 0; column < columns; column += 4) {
    for (size_t row = 0; row < rows; row += 4)
      transpose_quads(&from.at(row, column), from.column_step, &to.at(row, column), to.row_step);
  }
  for (size_t row = columns == from.columns ? rows : 0; row < from.rows; ++row) {
    for (size_t column = row < rows ? columns : 0; column < from.columns; ++column)
      to.at(row, column) = from.at(row, column);
  }
}

}  // namespace

Dense Dense::copy_of(const View& view) {
  Dense made(view.rows, view.columns);
  copy(view, made);
  return made;
}

void copy(const View& from, const View& to) {
  if (from.column_step == 1) {
    for (size_t row = 0; row < from.rows; ++row) std::ranges::copy(from.row(row), to.row(row).begin());
    return;
  }
  constexpr size_t kRows = 64;  // Their lines stay in the L1 cache while they fill.
  for (size_t row = 0; row < from.rows; row += kRows) {
    const size_t count = std::min(kRows, from.rows - row);
    copy_transposing(from.some_rows(row, count), to.some_rows(row, count));
  }
}

void add_scaled(const View& from, float scale, const View& to) {
  for (size_t row = 0; row < from.rows; ++row) {
    const float* __restrict in = from.row(row).data();
    float* __restrict out = to.row(row).data();
    for (size_t i = 0; i < from.columns; ++i) out[i] += scale * in[i];
  }
}

Dense scale_rows(const View& from, FunctionRef<float(size_t row)> factor) {
  Dense scaled(from.rows, from.columns);
  for (size_t row = 0; row < from.rows; ++row)
    add_scaled(from.some_rows(row, 1), factor(row), scaled.some_rows(row, 1));
  return scaled;
}

float dot(std::span<const float> first, std::span<const float> second) {
  Quad sums[2] = {};
  size_t at = 0;
  for (; at + 8 <= first.size(); at += 8) {
    for (size_t i = 0; i < 2; ++i)
      sums[i] += load<Quad>(&first[at + 4 * i]) * load<Quad>(&second[at + 4 * i]);
  }
  const Quad both = sums[0] + sums[1];
  float sum = (both[0] + both[1]) + (both[2] + both[3]);
  for (; at < first.size(); ++at) sum += first[at] * second[at];
  return sum;
}

}  // namespace zubda
