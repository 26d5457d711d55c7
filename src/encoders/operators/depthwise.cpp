#include <algorithm>

#include "encoders/operators/convolution.h"

// A task takes a band of one map's lines, and one panel. It copies kChannelMultiple channels of the band at a
// time into the L1 cache, padded and as floats, so that each tap is one multiply-add.
namespace zubda::cpu {
namespace {

constexpr size_t kBandPixels = 448;
constexpr size_t kRowsAtOnce = 64;

struct Band {
  explicit Band(const ConvolutionShape& shape)
      : line_pixels(shape.window.padded(shape.width)), down(shape.window.outputs(shape.height)) {
    const size_t most = std::max<size_t>(kBandPixels / line_pixels / shape.window.step, 2);
    out_lines = divide_up(down, divide_up(down, most));
    in_lines = (out_lines - 1) * shape.window.step + shape.window.size;
  }

  size_t line_pixels;
  size_t down;
  size_t out_lines;
  size_t in_lines;
};

}  // namespace

size_t depthwise_bytes(const ConvolutionShape& shape) {
  const Band band(shape);
  return (band.in_lines * band.line_pixels + kRowsAtOnce) * kChannelMultiple * sizeof(float);
}

void convolve_depthwise(Workers& workers, const Convolution& convolution) {
  const EncoderKernels& kernels = workers.kernels.encoders;
  const ConvolutionShape& shape = convolution.shape;
  const Window& window = shape.window;
  const Band band(shape);
  const size_t across = window.outputs(shape.width);
  const size_t bands = divide_up(band.down, band.out_lines);
  const size_t panels = shape.panels(kernels);
  const size_t line_floats = band.line_pixels * kChannelMultiple;
  std::vector<size_t> offsets;
  for (size_t tap = 0; tap < shape.taps(); ++tap)
    offsets.push_back(sizeof(float) *
                      (tap / window.size * line_floats + tap % window.size * kChannelMultiple));

  const auto run_band = [&](size_t number, size_t panel, const std::byte* weights, size_t thread) {
    const size_t map = number / bands;
    const size_t top = number % bands * band.out_lines;
    const size_t pixels = std::min(band.out_lines, band.down - top) * across;
    auto* sums = workers.own_scratch[thread].at_least<float>(depthwise_bytes(shape) / sizeof(float));
    float* staged = sums + kRowsAtOnce * kChannelMultiple;
    const auto line_of = [&](size_t line) {
      return top * window.step + line - window.padding;
    };  // Wraps above.
    for (size_t line = 0; line < band.in_lines; ++line) {
      float* start = staged + line * line_floats;
      std::fill_n(start, window.padding * kChannelMultiple, 0.0F);
      std::fill(
          start + (window.padding + (line_of(line) < shape.height ? shape.width : 0)) * kChannelMultiple,
          start + line_floats, 0.0F);
    }
    const size_t first_channel = panel * kernels.panel_channels;
    for (size_t part = 0; part < std::min(kernels.panel_channels, shape.out_channels - first_channel);
         part += kChannelMultiple) {
      const size_t channel = first_channel + part;
      for (size_t line = 0; line < band.in_lines; ++line) {
        if (line_of(line) >= shape.height) continue;
        kernels.read(from_corner(convolution.in, (map * shape.height + line_of(line)) * shape.width, channel),
                     shape.width, kChannelMultiple,
                     staged + line * line_floats + window.padding * kChannelMultiple);
      }
      const auto* own = reinterpret_cast<const float*>(weights) + part;
      for (size_t first = 0, x = 0, y = 0; first < pixels; first += kRowsAtOnce) {
        const size_t count = std::min(kRowsAtOnce, pixels - first);
        const std::byte* corners[kRowsAtOnce];
        for (size_t row = 0; row < count; ++row) {
          corners[row] = reinterpret_cast<const std::byte*>(
              staged + (y * line_floats + x * kChannelMultiple) * window.step);
          if (++x == across) std::tie(x, y) = std::pair(0, y + 1);
        }
        const size_t row = (map * band.down + top) * across + first;
        kernels.multiply_depthwise({corners, nullptr, count, offsets.data(), offsets.size(), 1,
                                    kChannelMultiple, reinterpret_cast<const std::byte*>(own),
                                    own + shape.taps() * kernels.panel_channels, nullptr,
                                    from_corner(convolution.residual, row, channel), convolution.activation,
                                    from_corner(convolution.out, row, channel), sums});
      }
    }
  };
  if (convolution.panels == nullptr) {
    return workers.pool.run(panels, [&](size_t panel, size_t thread) {
      const std::byte* weights = convolution.fetch(panel, thread);
      for (size_t number = 0; number < convolution.maps * bands; ++number)
        run_band(number, panel, weights, thread);
    });
  }
  // Threads that shared a cache line of the output would fight over it.
  const size_t together = kMostPanelChannels / kernels.panel_channels;
  const size_t parts = divide_up(panels, together);
  const size_t panel_bytes = shape.panel_bytes(kernels);
  workers.pool.run(convolution.maps * bands * parts, [&](size_t task, size_t thread) {
    for (size_t panel = task % parts * together; panel < std::min(panels, (task % parts + 1) * together);
         ++panel)
      run_band(task / parts, panel, convolution.panels + panel * panel_bytes, thread);
  });
}

}  // namespace zubda::cpu
