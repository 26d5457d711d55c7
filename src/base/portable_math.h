#pragma once

/// Elementary functions built from IEEE arithmetic alone, so that their bits do not depend on the C library
/// or the CPU. Each is within a few units in the last place of a double.
namespace zubda::portable {

double exp(double x);
/// For finite x > 0.
double log(double x);
/// For base > 0.
double pow(double base, double exponent);

struct SinCos {
  double sin;
  double cos;
};
/// For |angle| < 2^26.
SinCos sin_cos(double angle);

}  // namespace zubda::portable
