#include "base/portable_math.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace zubda::portable {
namespace {

// Constants in parts, whose leading ones are short enough that their multiples are exact.
constexpr double kLn2High = 0x1.62e42feep-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
constexpr double kHalfPiHigh = 0x1.921fb5p0;
constexpr double kHalfPiMiddle = 0x1.110b46p-26;
constexpr double kHalfPiLow = 0x1.1a62633145c07p-54;

constexpr auto kInverseFactorials = [] {
  std::array<double, 19> inverses{};
  double factorial = 1;
  for (size_t n = 0; n < inverses.size(); ++n) {
    inverses[n] = 1 / factorial;
    factorial *= static_cast<double>(n + 1);
  }
  return inverses;
}();

/// The sum over i of x^i / (first + i * step)!, as far as `last`.
double taylor_series(double x, int first, int step, int last) {
  double sum = 0;
  for (int n = last; n >= first; n -= step) sum = sum * x + kInverseFactorials[n];
  return sum;
}

double nearest_integer(double x) { return (x + 0x1.8p52) - 0x1.8p52; }

}  // namespace

double exp(double x) {
  if (std::isnan(x)) return x;
  if (x < -746) return 0;
  if (x > 710) return std::numeric_limits<double>::infinity();
  const double octaves = nearest_integer(x * std::numbers::log2e);
  const double rest = (x - octaves * kLn2High) - octaves * kLn2Low;
  const double fraction = taylor_series(rest, 0, 1, 13);
  if (std::abs(octaves) > 1000) return std::ldexp(fraction, static_cast<int>(octaves));
  return fraction * std::bit_cast<double>(static_cast<uint64_t>(octaves + 1023) << 52);
}

double log(double x) {
  int octaves = 0;
  double fraction = std::frexp(x, &octaves);
  if (fraction < std::numbers::sqrt2 / 2) {
    fraction *= 2;
    --octaves;
  }
  // log(f) = 2 atanh(s) = 2 (s + s^3 / 3 + s^5 / 5 + ...)
  const double s = (fraction - 1) / (fraction + 1);
  double series = 0;
  for (int n = 23; n >= 1; n -= 2) series = series * (s * s) + 1.0 / n;
  return octaves * kLn2High + (2 * s * series + octaves * kLn2Low);
}

double pow(double base, double exponent) { return exp(exponent * log(base)); }

SinCos sin_cos(double angle) {
  const double quarters = nearest_integer(angle * (2 / std::numbers::pi));
  const double rest = ((angle - quarters * kHalfPiHigh) - quarters * kHalfPiMiddle) - quarters * kHalfPiLow;
  const double sine = rest * taylor_series(-rest * rest, 1, 2, 17);
  const double cosine = taylor_series(-rest * rest, 0, 2, 18);
  switch (static_cast<int64_t>(quarters) & 3) {
    case 0: return {sine, cosine};
    case 1: return {cosine, -sine};
    case 2: return {-sine, -cosine};
    default: return {-cosine, sine};
  }
}

}  // namespace zubda::portable
