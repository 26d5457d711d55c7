#pragma once

#include <span>
#include <vector>

#include "base/bits.h"
#include "base/function_ref.h"

namespace zubda {

/// A matrix of floats in host memory that it does not own. One of its steps is 1.
struct View {
  float& at(size_t row, size_t column) const { return data[row * row_step + column * column_step]; }
  /// If column_step is 1.
  std::span<float> row(size_t index) const { return {data + index * row_step, columns}; }
  View transposed() const { return {data, columns, rows, column_step, row_step}; }
  View part(size_t first_row, size_t first_column, size_t row_count, size_t column_count) const {
    return {data + first_row * row_step + first_column * column_step, row_count, column_count, row_step,
            column_step};
  }
  View some_rows(size_t first, size_t count) const { return part(first, 0, count, columns); }
  View some_columns(size_t first, size_t count) const { return part(0, first, rows, count); }

  float* data = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  size_t row_step = 0;
  size_t column_step = 1;
};

/// A matrix that owns its floats, which start as zeros. Rows are padded to a multiple of 64.
class Dense : public View {
 public:
  Dense() = default;
  Dense(size_t row_count, size_t column_count)
      : View{nullptr, row_count, column_count, round_up(column_count, 64)}, values_(rows * row_step) {
    data = values_.data();
  }
  Dense(Dense&&) = default;
  Dense& operator=(Dense&&) = default;

  static Dense copy_of(const View& view);
  /// With the padding.
  std::span<float> values() const { return {data, rows * row_step}; }

 private:
  std::vector<float> values_;
};

/// `to` has a column step of 1.
void copy(const View& from, const View& to);
/// to += scale * from. Both have a column step of 1.
void add_scaled(const View& from, float scale, const View& to);
/// A copy in which each row is multiplied by its own factor.
Dense scale_rows(const View& from, FunctionRef<float(size_t row)> factor);
/// In eight lanes, by position.
float dot(std::span<const float> first, std::span<const float> second);

}  // namespace zubda
