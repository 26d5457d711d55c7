#include "quantize/training/algebra.h"

#include <algorithm>
#include <cmath>

#include "base/interrupt.h"
#include "base/virtual_memory.h"

namespace zubda {
namespace {

using cpu::kBlockColumns;
constexpr size_t kTileRows = 256;
constexpr size_t kTileColumns = 384;

void multiply_tile(const cpu::KernelTable& kernels, const View& a, const View& b, const View& c,
                   Update update) {
  static thread_local VirtualMemory scratch;
  float* inputs =
      scratch.at_least<float>((kTileRows + kPanelRows) * kBlockColumns + kTileRows * kTileColumns);
  float* block = inputs + kTileRows * kBlockColumns;
  float* sums = block + kPanelRows * kBlockColumns;  // [panels][rows][32]
  for (size_t first = 0; first < a.columns; first += kBlockColumns) {
    const size_t depth = std::min(kBlockColumns, a.columns - first);
    copy(a.some_columns(first, depth), {inputs, c.rows, depth, kBlockColumns});
    for (size_t column = 0; column < c.columns; column += kPanelRows) {
      const size_t width = std::min(kPanelRows, c.columns - column);
      if (width == kPanelRows && b.column_step == 1) {
        for (size_t k = 0; k < depth; ++k)
          std::memcpy(block + k * kPanelRows, &b.at(first + k, column), kPanelRows * sizeof(float));
      } else {
        copy(b.part(first, column, depth, width), {block, depth, width, kPanelRows});
      }
      kernels.multiply_block(block, depth, inputs, c.rows, first > 0, sums + column * c.rows,
                             reinterpret_cast<const std::byte*>(block));
    }
  }
  const float sign = update == Update::kSubtract ? -1 : 1;
  for (size_t row = 0; row < c.rows; ++row) {
    if (update == Update::kSet) std::ranges::fill(c.row(row), 0.0F);
    for (size_t column = 0; a.columns > 0 && column < c.columns; column += kPanelRows) {
      const float* __restrict from = sums + column * c.rows + row * kPanelRows;
      float* __restrict to = &c.at(row, column);
      for (size_t i = 0, width = std::min(kPanelRows, c.columns - column); i < width; ++i)
        to[i] += sign * from[i];
    }
  }
}

struct Tile {
  size_t row;
  size_t column;
  size_t rows;
  size_t columns;
};

/// Even tiles, at least `wanted` of them if the matrix allows.
std::vector<Tile> tiles_of(const View& c, size_t wanted, bool lower_only) {
  if (c.rows == 0 || c.columns == 0) return {};
  const size_t down = divide_up(c.rows, kTileRows);
  const size_t across = round_up(divide_up(c.columns, lower_only ? kTileRows : kTileColumns),
                                 down >= 4 * wanted ? 1 : divide_up(wanted, down));
  const size_t height = round_up(divide_up(c.rows, down), 8);
  const size_t width = round_up(divide_up(c.columns, across), kPanelRows);
  std::vector<Tile> tiles;
  for (size_t row = 0; row < c.rows; row += height) {
    for (size_t column = 0; column < (lower_only ? std::min(c.columns, row + height) : c.columns);
         column += width) {
      tiles.push_back({row, column, std::min(height, c.rows - row), std::min(width, c.columns - column)});
    }
  }
  return tiles;
}

void multiply_part(const cpu::KernelTable& kernels, const View& a, const View& b, const View& c,
                   Update update, const Tile& tile) {
  multiply_tile(kernels, a.some_rows(tile.row, tile.rows), b.some_columns(tile.column, tile.columns),
                c.part(tile.row, tile.column, tile.rows, tile.columns), update);
}

/// A pivot that rounding has brought below `floors` is raised to it.
void factor_small(const View& block, std::span<const float> floors) {
  for (size_t row = 0; row < block.rows; ++row) {
    for (size_t column = 0; column <= row; ++column) {
      const float rest = block.at(row, column) - dot(block.row(row).first(column), block.row(column));
      block.at(row, column) =
          column < row ? rest / block.at(column, column) : std::sqrt(std::max(rest, floors[row]));
    }
  }
}

}  // namespace

void Algebra::multiply(const View& a, const View& b, const View& c, Update update) const {
  throw_if_interrupted();
  const std::vector<Tile> tiles = tiles_of(c, pool.size(), false);
  pool.run(tiles.size(),
           [&](size_t task, size_t /*thread*/) { multiply_part(kernels, a, b, c, update, tiles[task]); });
}

void Algebra::multiply_here(const View& a, const View& b, const View& c, Update update) const {
  for (const Tile& tile : tiles_of(c, 1, false)) multiply_part(kernels, a, b, c, update, tile);
}

void Algebra::add_products(const View& x, const View& sums) const {
  const std::vector<Tile> tiles = tiles_of(sums, pool.size(), true);
  pool.run(tiles.size(), [&](size_t task, size_t /*thread*/) {
    multiply_part(kernels, x.transposed(), x, sums, Update::kAdd, tiles[task]);
  });
}

void Algebra::factor(const View& matrix) const {
  constexpr size_t kBlock = 128;
  for (size_t first = 0; first < matrix.rows; first += kBlock) {
    const size_t size = std::min(kBlock, matrix.rows - first);
    const View done = matrix.part(first, 0, matrix.rows - first, first);
    const View strip = matrix.part(first, first, matrix.rows - first, size);
    float floors[kBlock];
    for (size_t i = 0; i < size; ++i) floors[i] = 1e-6F * strip.at(i, i);
    multiply(done, done.some_rows(0, size).transposed(), strip, Update::kSubtract);
    factor_small(strip.some_rows(0, size), floors);
    pool.run(strip.rows - size, [&](size_t task, size_t /*thread*/) {
      const std::span<float> row = strip.row(size + task);
      for (size_t column = 0; column < size; ++column)
        row[column] = (row[column] - dot(row.first(column), strip.row(column))) / strip.at(column, column);
    });
  }
}

void Algebra::for_each_row(size_t rows, FunctionRef<void(size_t)> visit) const {
  constexpr size_t kTogether = 16;
  pool.run(divide_up(rows, kTogether), [&](size_t task, size_t /*thread*/) {
    for (size_t row = task * kTogether; row < std::min(rows, (task + 1) * kTogether); ++row) visit(row);
  });
}

std::vector<float> Algebra::energies(const View& rows) const {
  std::vector<float> sums(rows.rows);
  for_each_row(rows.rows, [&](size_t row) { sums[row] = dot(rows.row(row), rows.row(row)); });
  return sums;
}

void mirror_lower_triangle(const View& matrix) {
  constexpr size_t kBlock = 64;
  for (size_t first = 0; first < matrix.rows; first += kBlock) {
    const size_t size = std::min(kBlock, matrix.rows - first);
    copy(matrix.part(first, 0, size, first).transposed(), matrix.part(0, first, first, size));
    for (size_t row = first; row < first + size; ++row) {
      for (size_t column = first; column < row; ++column) matrix.at(column, row) = matrix.at(row, column);
    }
  }
}

}  // namespace zubda
