#include "encoders/graph/weights.h"

#include <algorithm>
#include <memory>

namespace zubda::encoders {
namespace {

template <typename T>
std::vector<T> some_rows(const std::vector<T>& all, size_t rows, size_t first, size_t count) {
  const size_t width = all.size() / rows;
  return {all.data() + first * width, all.data() + (first + count) * width};
}

}  // namespace

std::vector<float> WeightRows::to_floats() const {
  if (codes.empty()) return values;
  std::vector<float> floats(codes.size());
  const size_t columns = codes.size() / scales.size();
  for (size_t row = 0; row < scales.size(); ++row) {
    for (size_t at = row * columns; at < (row + 1) * columns; ++at)
      floats[at] = static_cast<float>(codes[at]) * scales[row];
  }
  return floats;
}

float Levels::covering_scale(std::span<const float> row) const {
  const auto [least, most] = std::ranges::minmax(row);
  return std::max({least / lowest, most / highest, 1e-20F});
}

WeightRows round_rows(std::span<const float> values, std::vector<float> scales, int bits) {
  const Levels levels(bits);
  const size_t columns = values.size() / scales.size();
  std::vector<int8_t> codes(values.size());
  for (size_t row = 0; row < scales.size(); ++row) {
    const float* __restrict from = &values[row * columns];
    int8_t* __restrict to = &codes[row * columns];
    const float inverse = 1 / scales[row];
    for (size_t at = 0; at < columns; ++at) to[at] = static_cast<int8_t>(levels.nearest(from[at] * inverse));
  }
  return {{}, std::move(codes), std::move(scales)};
}

Weights Weights::holding(WeightRows all, size_t rows, int bits) {
  const size_t columns = (all.values.size() + all.codes.size()) / rows;
  return {rows, columns, bits,
          [rows, held = std::make_shared<const WeightRows>(std::move(all))](size_t first, size_t count) {
            return WeightRows{some_rows(held->values, rows, first, count),
                              some_rows(held->codes, rows, first, count),
                              some_rows(held->scales, rows, first, count)};
          }};
}

Weights Weights::rounded(int to_bits) const {
  return {rows, columns, to_bits, [source = *this, to_bits](size_t first, size_t count) {
            const std::vector<float> values = source.read(first, count).values;
            std::vector<float> scales(count);
            for (size_t row = 0; row < count; ++row)
              scales[row] = Levels(to_bits).covering_scale(
                  std::span(values).subspan(row * source.columns, source.columns));
            return round_rows(values, std::move(scales), to_bits);
          }};
}

}  // namespace zubda::encoders
