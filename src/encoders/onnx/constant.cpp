#include "encoders/onnx/constant.h"

#include <atomic>
#include <cmath>

#include "base/error.h"
#include "base/float16.h"

namespace zubda::encoders::onnx {
namespace {

constexpr size_t kMaxRank = 8;
constexpr int64_t kMaxValues = int64_t{1} << 36;
/// Of a constant that is worked on, and so held.
constexpr size_t kMaxHeldValues = 1 << 23;

WeightRows checked(std::vector<float> values) {
  if (!all_finite(values)) fail("the ONNX file's weights hold NaN or Inf; use an undamaged model");
  return {std::move(values)};
}

}  // namespace

size_t count_of(const Dims& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || size > kMaxValues / count || shape.size() > kMaxRank)
      fail("has a tensor of an impossible shape");
    count *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) != 0 ? 0 : count;
}

size_t held_count(const Dims& shape) {
  if (count_of(shape) > kMaxHeldValues) fail("works on a constant of more than {} values", kMaxHeldValues);
  return count_of(shape);
}

Dims strides_of(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Dims broadcast(const Dims& first, const Dims& second) {
  if (first.size() < second.size()) return broadcast(second, first);
  Dims shape = first;
  for (size_t axis = 0; axis < second.size(); ++axis) {
    int64_t& size = shape[axis + first.size() - second.size()];
    if (size != second[axis] && size != 1 && second[axis] != 1) fail("joins tensors whose shapes do not fit");
    if (size == 1) size = second[axis];
  }
  count_of(shape);
  return shape;
}

size_t axis_in(int64_t axis, size_t rank) {
  const auto axes = static_cast<int64_t>(rank);
  if (axis < -axes || axis >= axes) fail("has an index that is out of range");
  return axis < 0 ? axis + axes : axis;
}

int64_t to_integer(double value) {
  return std::isnan(value) ? 0 : static_cast<int64_t>(std::clamp(value, -0x1p40, 0x1p40));
}

Constant Constant::filled(Dims shape, double value, bool whole) {
  count_of(shape);
  return {std::move(shape),
          whole,
          [value](size_t /*first*/, size_t count) { return std::vector(count, value); },
          {},
          value};
}

Constant Constant::of(Dims shape, std::vector<double> values, bool whole) {
  if (values.size() != count_of(shape)) fail("has a tensor whose shape does not fit its values");
  if (!values.empty() && std::ranges::count(values, values[0]) == std::ssize(values))
    return filled(std::move(shape), values[0], whole);
  return {
      std::move(shape), whole,
      [held = std::make_shared<const std::vector<double>>(std::move(values))](size_t first, size_t count) {
        return std::vector(held->data() + first, held->data() + first + count);
      }};
}

std::vector<double> Constant::values() const { return read(0, held_count(shape)); }

std::vector<float> Constant::floats() const {
  const std::vector<double> all = values();
  return checked({all.begin(), all.end()}).values;
}

Dims Constant::integers() const {
  Dims all;
  for (const double value : values()) all.push_back(to_integer(value));
  return all;
}

double Constant::scalar() const {
  if (count() != 1) fail("has a list where one number is needed");
  return values()[0];
}

std::optional<double> Constant::uniform() const {
  if (only_value) return only_value;
  const std::vector<double> all = values();
  return !all.empty() && std::ranges::count(all, all[0]) == std::ssize(all) ? std::optional(all[0])
                                                                            : std::nullopt;
}

Constant Constant::strided(const Dims& new_shape, const Dims& strides, int64_t offset) const {
  if (only_value) return filled(new_shape, *only_value, whole);
  const std::vector<double> from = values();
  std::vector<double> to(held_count(new_shape));
  Dims place(new_shape.size());
  for (double& value : to) {
    value = from[axis_in(offset, from.size())];
    for (size_t axis = place.size(); axis-- > 0; place[axis] = 0) {
      offset += strides[axis];
      if (++place[axis] < new_shape[axis]) break;
      offset -= strides[axis] * new_shape[axis];
    }
  }
  return of(new_shape, std::move(to), whole);
}

Constant Constant::expanded(const Dims& new_shape) const {
  const Dims all = broadcast(shape, new_shape);
  if (only_value) return filled(all, *only_value, whole);
  if (count_of(all) == count()) return {all, whole, read};
  Dims strides = strides_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] *= shape[axis] == 1 ? 0 : 1;
  strides.insert(strides.begin(), all.size() - shape.size(), 0);
  return strided(all, strides, 0);
}

Weights Constant::rows(size_t columns) const {
  if (columns == 0 || count() == 0 || count() % columns != 0) fail("has weights that do not fit its input");
  if (transposed && columns == static_cast<size_t>(shape.back())) return transposed->columns();
  return {count() / columns, columns, kFloatBits, [all = read, columns](size_t first, size_t count) {
            const std::vector<double> some = all(first * columns, count * columns);
            return checked({some.begin(), some.end()});
          }};
}

Weights Constant::columns() const {
  if (shape.size() != 2 || count() == 0) fail("has weights that are not a matrix");
  const size_t depth = shape[0];
  const size_t width = shape[1];
  if (transposed) return transposed->rows(depth);
  // A column lies across the whole matrix, so each thread keeps the last block of them that it read.
  constexpr size_t kBlockValues = 1 << 17;
  static std::atomic<uint64_t> matrices;
  const size_t block = std::max<size_t>(kBlockValues / depth / 16 * 16, 16);
  return {width, depth, kFloatBits,
          [all = read, depth, width, block, matrix = ++matrices](size_t first, size_t count) {
            thread_local std::pair<uint64_t, size_t> kept_place;
            thread_local std::vector<float> kept;
            std::vector<float> values;
            values.reserve(count * depth);
            for (size_t column = first; column < first + count; ++column) {
              if (const size_t start = column / block * block; kept_place != std::pair(matrix, start)) {
                kept_place = {};
                kept.resize(block * depth);
                for (size_t row = 0; row < depth; ++row) {
                  const std::vector<double> some = all(row * width + start, std::min(block, width - start));
                  for (size_t i = 0; i < some.size(); ++i)
                    kept[i * depth + row] = static_cast<float>(some[i]);
                }
                kept_place = {matrix, start};
              }
              values.insert(values.end(), &kept[column % block * depth],
                            &kept[column % block * depth] + depth);
            }
            return checked(std::move(values));
          }};
}

}  // namespace zubda::encoders::onnx
