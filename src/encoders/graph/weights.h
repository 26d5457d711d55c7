#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace zubda::encoders {

constexpr int kFloatBits = 32;

/// Some rows of a matrix, as floats, or as codes with a scale for each row.
struct WeightRows {
  /// What they stand for.
  std::vector<float> to_floats() const;

  std::vector<float> values = {};
  std::vector<int8_t> codes = {};
  std::vector<float> scales = {};
};

/// The codes of 8 or 4 bits. -128 is left out, so that two products fit 16 bits.
struct Levels {
  Levels(float least, float most) : lowest(least), highest(most) {}
  explicit Levels(int bits) : lowest(bits == 8 ? -127 : -8), highest(bits == 8 ? 127 : 7) {}

  /// Of a weight in units of the scale.
  float nearest(float steps) const {
    constexpr float kRounder = 0x1.8p23F;
    return ((steps < lowest ? lowest : steps > highest ? highest : steps) + kRounder) - kRounder;
  }
  /// The scale that cuts nothing off.
  float covering_scale(std::span<const float> row) const;

  float lowest;
  float highest;
};

/// How a matrix is rounded. With a `run`, the codes that x86 adds in 16 bits are kept small enough together:
/// those of one sign come to at most 128. See cpu::kLongRun.
struct Rounding {
  float covering_scale(std::span<const float> row) const;
  void round_row(std::span<const float> row, float scale, std::span<int8_t> codes) const;
  WeightRows round_rows(std::span<const float> values, std::vector<float> scales) const;

  int bits = 8;
  size_t run = 0;
  size_t channels = 0;  ///< In each tap of a row.
};

/// A matrix with a row for each output channel, or for each entry of a table. It is read when it is needed,
/// so that a model may be larger than the memory. Copies share their source.
struct Weights {
  static Weights holding(WeightRows all, size_t rows, const Rounding& rounding);

  /// The same, rounded as they are read, with covering scales.
  Weights rounded(const Rounding& rounding) const;
  // These are for floats.
  Weights some_rows(size_t first, size_t count) const;
  /// Times a factor for each row.
  Weights scaled(std::vector<float> factors) const;
  /// `change` gets each row's number and values.
  Weights changed(std::function<void(size_t, std::span<float>)> change) const;
  /// From rows of [channel][tap] to rows of [tap][channel].
  Weights by_tap(size_t taps) const;
  static Weights stacked(const std::vector<Weights>& parts);

  WeightRows read_all() const { return read(0, rows); }
  /// Codes of 4 bits share bytes within a row.
  size_t row_bytes() const { return (columns * bits + 7) / 8; }
  uint64_t stored_bytes() const { return rows * (row_bytes() + (bits == kFloatBits ? 0 : sizeof(float))); }

  size_t rows = 0;
  size_t columns = 0;
  int bits = kFloatBits;
  /// Thread-safe.
  std::function<WeightRows(size_t first, size_t count)> read = {};
  size_t run = 0;  ///< See Rounding.
};

}  // namespace zubda::encoders
