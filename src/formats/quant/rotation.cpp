#include "formats/quant/rotation.h"

#include "formats/quant/layout.h"

namespace zubda::quant {
namespace {

void butterfly(float* __restrict first, float* __restrict second, size_t width) {
  for (size_t i = 0; i < width; ++i) {
    const float sum = first[i] + second[i];
    second[i] = first[i] - second[i];
    first[i] = sum;
  }
}

void hadamard(float* columns, size_t stride, size_t width) {
  for (size_t distance = 1; distance < kGroupColumns; distance *= 2) {
    for (size_t column = 0; column < kGroupColumns; ++column) {
      if ((column & distance) == 0)
        butterfly(columns + column * stride, columns + (column + distance) * stride, width);
    }
  }
}

void apply_signs(float* columns, size_t stride, size_t width, float scale) {
  for (size_t column = 0; column < kGroupColumns; ++column) {
    const float factor = (kRotationSigns >> column & 1) != 0 ? -scale : scale;
    for (size_t i = 0; i < width; ++i) columns[column * stride + i] *= factor;
  }
}

}  // namespace

void rotate(float* columns, size_t stride, size_t width, float scale) {
  apply_signs(columns, stride, width, scale);
  hadamard(columns, stride, width);
}

void rotate_back(float* columns, size_t stride, size_t width) {
  hadamard(columns, stride, width);
  apply_signs(columns, stride, width, 1);
}

}  // namespace zubda::quant
