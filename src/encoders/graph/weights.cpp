#include "encoders/graph/weights.h"

#include <algorithm>
#include <cmath>
#include <memory>

namespace zubda::encoders {
namespace {

template <typename T>
std::vector<T> rows_among(const std::vector<T>& all, size_t rows, size_t first, size_t count) {
  const size_t width = all.size() / rows;
  return {all.data() + first * width, all.data() + (first + count) * width};
}

constexpr int kMostInSum = 128;

/// Calls visit(first, end, most) for each set of columns that are added together: two of every four, from
/// `first` to `end`. With an odd number of channels, other runtimes may pair any two, so each stands alone.
template <typename Visit>
void for_each_sum(const Rounding& rounding, size_t columns, const Visit& visit) {
  if (rounding.run == 0 || rounding.bits != 8) return;
  const size_t channels = rounding.channels;
  for (size_t at = 0; channels % 2 != 0 && at < columns; ++at) visit(at, at + 1, kMostInSum / 2);
  for (size_t tap = 0; channels % 2 == 0 && tap < columns; tap += channels) {
    for (size_t first = tap; first < tap + channels; first += 4 * rounding.run) {
      const size_t end = std::min(first + 4 * rounding.run, tap + channels);
      visit(first, end, kMostInSum);
      visit(first + 2, end, kMostInSum);
    }
  }
}

size_t next_in_sum(size_t at, size_t first) { return at + ((at - first) % 2 == 0 ? 1 : 3); }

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

float Rounding::covering_scale(std::span<const float> row) const {
  float scale = Levels(bits).covering_scale(row);
  for_each_sum(*this, row.size(), [&](size_t first, size_t end, int most) {
    float sum = 0;
    float size = 0;
    for (size_t at = first; at < end; at = next_in_sum(at, first)) {
      sum += row[at];
      size += std::abs(row[at]);
    }
    scale = std::max(scale, (size + std::abs(sum)) / static_cast<float>(2 * most));
  });
  return scale;
}

void Rounding::round_row(std::span<const float> row, float scale, std::span<int8_t> codes) const {
  const Levels levels(bits);
  const float inverse = 1 / scale;
  const float* __restrict from = row.data();
  int8_t* __restrict to = codes.data();
  for (size_t at = 0; at < row.size(); ++at) to[at] = static_cast<int8_t>(levels.nearest(from[at] * inverse));
  for_each_sum(*this, row.size(), [&](size_t first, size_t end, int most) {
    int sum = 0;
    int size = 0;
    for (size_t at = first; at < end; at = next_in_sum(at, first)) {
      sum += to[at];
      size += std::abs(to[at]);
    }
    for (const int sign : {1, -1}) {
      // The code that was rounded up the most gives way.
      for (int excess = (size + sign * sum) / 2 - most; excess > 0; --excess) {
        const auto surplus = [&](size_t at) {
          return sign * to[at] > 0
                     ? static_cast<float>(sign) * (static_cast<float>(to[at]) - from[at] * inverse)
                     : -HUGE_VALF;
        };
        size_t chosen = first;
        for (size_t at = first; at < end; at = next_in_sum(at, first))
          chosen = surplus(at) > surplus(chosen) ? at : chosen;
        to[chosen] = static_cast<int8_t>(to[chosen] - sign);
      }
    }
  });
}

WeightRows Rounding::round_rows(std::span<const float> values, std::vector<float> scales) const {
  const size_t columns = values.size() / scales.size();
  std::vector<int8_t> codes(values.size());
  for (size_t row = 0; row < scales.size(); ++row)
    round_row(values.subspan(row * columns, columns), scales[row],
              std::span(codes).subspan(row * columns, columns));
  return {{}, std::move(codes), std::move(scales)};
}

Weights Weights::holding(WeightRows all, size_t rows, const Rounding& rounding) {
  const size_t columns = (all.values.size() + all.codes.size()) / rows;
  return {rows, columns, rounding.bits,
          [rows, held = std::make_shared<const WeightRows>(std::move(all))](size_t first, size_t count) {
            return WeightRows{rows_among(held->values, rows, first, count),
                              rows_among(held->codes, rows, first, count),
                              rows_among(held->scales, rows, first, count)};
          },
          rounding.run};
}

Weights Weights::rounded(const Rounding& rounding) const {
  return {rows, columns, rounding.bits,
          [source = *this, rounding](size_t first, size_t count) {
            const std::vector<float> values = source.read(first, count).values;
            std::vector<float> scales(count);
            for (size_t row = 0; row < count; ++row)
              scales[row] =
                  rounding.covering_scale(std::span(values).subspan(row * source.columns, source.columns));
            return rounding.round_rows(values, std::move(scales));
          },
          rounding.run};
}

Weights Weights::some_rows(size_t first, size_t count) const {
  return {count, columns, bits,
          [all = read, first](size_t from, size_t some) { return all(first + from, some); }};
}

Weights Weights::changed(std::function<void(size_t, std::span<float>)> change) const {
  // Shared, so that a copy does not copy what every earlier change holds.
  return {rows, columns, bits,
          [kept = std::make_shared<const std::pair<Weights, decltype(change)>>(*this, std::move(change))](
              size_t first, size_t count) {
            const auto& [source, apply] = *kept;
            WeightRows some = source.read(first, count);
            for (size_t row = 0; row < count; ++row)
              apply(first + row, std::span(some.values).subspan(row * source.columns, source.columns));
            return some;
          }};
}

Weights Weights::scaled(std::vector<float> factors) const {
  return changed([factors = std::move(factors)](size_t row, std::span<float> values) {
    for (float& value : values) value *= factors[row];
  });
}

Weights Weights::by_tap(size_t taps) const {
  if (taps == 1 || taps == columns) return *this;
  return changed([taps, channels = columns / taps](size_t /*row*/, std::span<float> values) {
    const std::vector<float> by_channel(values.begin(), values.end());
    for (size_t tap = 0; tap < taps; ++tap) {
      for (size_t channel = 0; channel < channels; ++channel)
        values[tap * channels + channel] = by_channel[channel * taps + tap];
    }
  });
}

Weights Weights::stacked(const std::vector<Weights>& parts) {
  if (parts.size() == 1) return parts[0];
  size_t all = 0;
  for (const Weights& part : parts) all += part.rows;
  return {all, parts[0].columns, kFloatBits, [parts](size_t first, size_t count) {
            WeightRows made;
            for (const Weights& part : parts) {
              const size_t skipped = std::min(first, part.rows);
              const size_t some = std::min(count, part.rows - skipped);
              first -= skipped;
              count -= some;
              if (some == 0) continue;
              const std::vector<float> values = part.read(skipped, some).values;
              made.values.insert(made.values.end(), values.begin(), values.end());
            }
            return made;
          }};
}

}  // namespace zubda::encoders
