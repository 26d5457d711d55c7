#pragma once

#include <algorithm>
#include <span>

#include "backend/cpu/workers.h"

namespace zubda::cpu {

/// The most weights in one sum: 255 * 127 times as many still fit 31 bits.
constexpr size_t kMaxConvolutionDepth = 65536;

struct Window {
  size_t outputs(size_t inputs) const { return (padded(inputs) - size) / step + 1; }
  size_t padded(size_t inputs) const { return inputs + 2 * padding + extra; }
  bool is_plain() const { return size == 1 && step == 1; }
  /// The first input under an output's window, and the end of them, without the padding.
  std::pair<size_t, size_t> covered(size_t output, size_t inputs) const {
    const size_t first = output * step;
    return {first - std::min(first, padding), std::min(inputs, first + size - padding)};
  }

  size_t size = 1;
  size_t step = 1;
  size_t padding = 0;
  size_t extra = 0;  ///< More padding, below and to the right.
};

/// The grid whose ends are `low` and `high`, which lie on either side of zero.
Grid grid_over(float low, float high);

inline size_t value_bytes(const EncoderRows& rows) { return rows.coded ? 1 : sizeof(float); }
inline std::byte* row_at(const EncoderRows& rows, size_t index) {
  return rows.data + index * rows.stride * value_bytes(rows);
}
inline float* floats_at(const EncoderRows& rows, size_t index) {
  return reinterpret_cast<float*>(row_at(rows, index));
}
inline EncoderRows from_corner(EncoderRows rows, size_t row, size_t channel) {
  if (rows.data != nullptr) rows.data = row_at(rows, row) + channel * value_bytes(rows);
  return rows;
}
/// The first `count` values from that row on, as floats.
void read_floats(const EncoderRows& rows, size_t index, size_t count, float* out);

/// Over maps of [height][width][in_stride]. A matrix product is a window of 1 over maps of one pixel.
struct ConvolutionShape {
  size_t out_pixels() const { return window.outputs(height) * window.outputs(width); }
  size_t taps() const { return window.size * window.size; }
  /// Then it is computed in floats, whatever the weights and the input are held as.
  bool is_depthwise() const { return groups > 1 && groups == in_channels && groups == out_channels; }
  size_t panels(const EncoderKernels& kernels) const {
    return divide_up(out_channels, kernels.panel_channels);
  }
  size_t panel_bytes(const EncoderKernels& kernels) const;
  /// A picture's lines and a group's channels do not begin where long runs do.
  const CodeProduct& code_product(const EncoderKernels& kernels) const {
    return kernels.for_run(groups == 1 && in_stride % kChannelMultiple == 0 ? run : std::min<size_t>(run, 1));
  }
  /// Whether the input must be copied first: to pad it, or into the type that the product reads.
  bool stages(bool coded, const EncoderKernels& kernels) const {
    return !is_depthwise() &&
           (window.padded(0) != 0 ||
            (integer ? !coded || code_product(kernels).form != CodeForm::kUnsigned : coded));
  }
  /// Of the shared scratch, if so.
  size_t staging_bytes(const EncoderKernels& kernels, size_t maps) const;
  /// Of each thread's.
  size_t own_bytes() const;

  size_t height;
  size_t width;
  size_t in_channels;
  size_t in_stride;
  size_t out_channels;
  Window window;
  bool integer;
  size_t groups = 1;
  size_t run = 0;  ///< Of the weights: see kLongRun.
};

/// Of up to a panel of output channels. Weights are [channel][y][x][input channel of its group].
struct PanelSource {
  std::span<const float> values;  ///< Or `codes` and `scales`.
  std::span<const int8_t> codes;
  std::span<const float> scales;
  std::span<const float> bias;
  std::span<const float> factors;  ///< May be empty.
  size_t number = 0;               ///< Of the panel.
};

void pack_panel(const EncoderKernels& kernels, const ConvolutionShape& shape, const PanelSource& source,
                std::byte* panel);

struct Convolution {
  ConvolutionShape shape;
  size_t maps;
  /// Floats before integer weights are rounded here, each map on a grid of its own.
  EncoderRows in;
  EncoderRows residual;
  Activation activation;
  EncoderRows out;
  /// All panels, one after the other; or null, and `fetch` gives each when it is needed.
  const std::byte* panels;
  FunctionRef<const std::byte*(size_t panel, size_t thread)> fetch;
};

void convolve(Workers& workers, const Convolution& convolution);
/// Two parts of the above.
void convolve_depthwise(Workers& workers, const Convolution& convolution);
size_t depthwise_bytes(const ConvolutionShape& shape);

}  // namespace zubda::cpu
