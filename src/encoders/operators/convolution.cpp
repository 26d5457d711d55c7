#include "encoders/operators/convolution.h"

#include <algorithm>
#include <cmath>

namespace zubda::cpu {
namespace {

constexpr size_t kBlockRows = 198;

size_t staged_value_bytes(const EncoderKernels& kernels, const ConvolutionShape& shape) {
  if (!shape.integer) return sizeof(float);
  return kernels.code_form == CodeForm::kWide ? 2 : 1;
}

size_t weight_bytes(const EncoderKernels& kernels, const ConvolutionShape& shape) {
  return kernels.panel_channels * shape.window.size * shape.window.size * shape.in_stride *
         (shape.integer ? 1 : sizeof(float));
}

/// To [word][channel][kPerWord].
template <size_t kPerWord, typename Weight>
void interleave(const ConvolutionShape& shape, std::span<const Weight> from, size_t panel_channels,
                Weight* to) {
  const size_t taps = shape.window.size * shape.window.size;
  const size_t depth = taps * shape.in_channels;
  const size_t channels = from.size() / depth;
  if (channels == 0) return;
  for (size_t tap = 0; tap < taps; ++tap) {
    for (size_t input = 0; input < shape.in_channels; input += kPerWord) {
      const Weight* source = from.data() + tap * shape.in_channels + input;
      Weight* word = to + (tap * shape.in_stride + input) * panel_channels;
      const size_t count = std::min(kPerWord, shape.in_channels - input);
      for (size_t channel = 0; channel < channels; ++channel, source += depth, word += kPerWord) {
        count == kPerWord ? std::memcpy(word, source, kPerWord * sizeof(Weight))
                          : std::memcpy(word, source, count * sizeof(Weight));
      }
    }
  }
}

void convert_codes(CodeForm form, const uint8_t* __restrict codes, size_t count, std::byte* __restrict out) {
  if (form == CodeForm::kWide) {
    std::copy_n(codes, count, reinterpret_cast<int16_t*>(out));
  } else {
    const uint8_t flip = form == CodeForm::kSigned ? 0x80 : 0;
    for (size_t i = 0; i < count; ++i) out[i] = static_cast<std::byte>(codes[i] ^ flip);
  }
}

/// The input as the product reads it: padded, and in its type.
class StagedInput {
 public:
  StagedInput(Workers& workers, const Convolution& job)
      : kernels_(workers.kernels.encoders),
        job_(job),
        shape_(job.shape),
        lines_(shape_.height + 2 * shape_.window.padding),
        pixel_bytes_(shape_.in_stride * staged_value_bytes(kernels_, shape_)),
        line_bytes_((shape_.width + 2 * shape_.window.padding) * pixel_bytes_),
        data_(job.in.data) {
    if (!shape_.stages(job.in.coded, kernels_)) return;
    data_ = workers.shared_scratch.at_least<std::byte>(shape_.staging_bytes(kernels_, job.maps));
    if (shape_.integer && !job.in.coded) {
      grids_ = reinterpret_cast<Grid*>(data_ + job.maps * lines_ * line_bytes_);
      if (lines_ > 1) workers.pool.run(job.maps, [&](size_t map, size_t /*thread*/) { find_grid(map); });
    }
    const size_t count = job.maps * lines_;
    const size_t per_task = divide_up(16384, line_bytes_);
    workers.pool.run(divide_up(count, per_task), [&](size_t task, size_t thread) {
      auto* codes = workers.own_scratch[thread].at_least<uint8_t>(shape_.own_bytes());
      for (size_t line = task * per_task; line < std::min(count, (task + 1) * per_task); ++line)
        stage(line, codes);
    });
  }

  size_t line_bytes() const { return line_bytes_; }
  size_t window_words() const { return shape_.window.size * pixel_bytes_ / 4; }

  /// The corner of each output pixel's window, and its grid.
  void locate(size_t first, size_t count, const std::byte** corners, Grid* grids) const {
    const Window& window = shape_.window;
    const size_t across = window.outputs(shape_.width);
    const size_t down = window.outputs(shape_.height);
    size_t x = first % across;
    size_t y = first / across % down;
    size_t map = first / across / down;
    for (size_t row = 0; row < count; ++row) {
      corners[row] = data_ + (map * lines_ + y * window.step) * line_bytes_ + x * window.step * pixel_bytes_;
      grids[row] = grid_of(map);
      if (++x < across) continue;
      x = 0;
      if (++y < down) continue;
      y = 0;
      ++map;
    }
  }

 private:
  Grid grid_of(size_t map) const { return grids_ != nullptr ? grids_[map] : job_.in.grid; }

  void find_grid(size_t map) const {
    const size_t pixels = shape_.height * shape_.width;
    float low = 0;
    float high = 0;
    kernels_.widen_range(floats_at(job_.in, map * pixels), pixels * shape_.in_stride, low, high);
    grids_[map] = grid_over(low, high);
  }

  void stage(size_t line, uint8_t* codes) const {
    const size_t map = line / lines_;
    const size_t y = line % lines_ - shape_.window.padding;  // Wraps above the map.
    const size_t row = (map * shape_.height + y) * shape_.width;
    const size_t inner = y < shape_.height ? shape_.width * shape_.in_stride : 0;
    const size_t margin = shape_.window.padding * shape_.in_stride;
    const size_t all = shape_.width * shape_.in_stride + 2 * margin;
    std::byte* out = data_ + line * line_bytes_;
    const auto clear_margins = [&](auto* values, auto zero) {
      std::fill_n(values, margin, zero);
      std::fill(values + margin + inner, values + all, zero);
    };
    if (!shape_.integer) {
      clear_margins(reinterpret_cast<float*>(out), 0.0F);
      if (inner != 0) read_floats(job_.in, row, inner, reinterpret_cast<float*>(out) + margin);
      return;
    }
    if (grids_ != nullptr && lines_ == 1) find_grid(map);
    const bool direct = kernels_.code_form == CodeForm::kUnsigned;
    if (direct) codes = reinterpret_cast<uint8_t*>(out);
    clear_margins(codes, static_cast<uint8_t>(grid_of(map).zero));
    if (inner != 0 && job_.in.coded) std::memcpy(codes + margin, row_at(job_.in, row), inner);
    if (inner != 0 && !job_.in.coded)
      kernels_.round(floats_at(job_.in, row), nullptr, inner, grid_of(map), codes + margin);
    if (!direct) convert_codes(kernels_.code_form, codes, all, out);
  }

  const EncoderKernels& kernels_;
  const Convolution& job_;
  const ConvolutionShape& shape_;
  size_t lines_;
  size_t pixel_bytes_;
  size_t line_bytes_;
  std::byte* data_;
  Grid* grids_ = nullptr;  ///< By map, if they are found here.
};

EncoderRows from_corner(EncoderRows rows, size_t row, size_t channel) {
  if (rows.data != nullptr) rows.data = row_at(rows, row) + channel * value_bytes(rows);
  return rows;
}

}  // namespace

Grid grid_over(float low, float high) {
  const float scale = (high - low) / 255;
  if (!(scale > 1e-30F) || !std::isfinite(scale)) return {};
  return {scale, std::clamp(static_cast<int32_t>(std::lround(-low / scale)), 0, 255)};
}

void read_floats(const EncoderRows& rows, size_t index, size_t count, float* out) {
  if (!rows.coded) {
    std::copy_n(floats_at(rows, index), count, out);
    return;
  }
  const auto* __restrict codes = reinterpret_cast<const uint8_t*>(row_at(rows, index));
  const Grid grid = rows.grid;
  for (size_t i = 0; i < count; ++i) out[i] = static_cast<float>(codes[i] - grid.zero) * grid.scale;
}

size_t ConvolutionShape::panel_bytes(const EncoderKernels& kernels) const {
  return weight_bytes(kernels, *this) + kTailArrays * kernels.panel_channels * sizeof(float);
}

size_t ConvolutionShape::staging_bytes(const EncoderKernels& kernels, size_t maps) const {
  const size_t pixels = (height + 2 * window.padding) * (width + 2 * window.padding);
  return maps * (pixels * in_stride * staged_value_bytes(kernels, *this) + sizeof(Grid));
}

size_t ConvolutionShape::own_bytes() const {
  return std::max((width + 2 * window.padding) * in_stride, kBlockRows * kChannelMultiple * sizeof(float));
}

void pack_panel(const EncoderKernels& kernels, const ConvolutionShape& shape, const PanelSource& source,
                std::byte* panel) {
  const size_t channels = kernels.panel_channels;
  std::memset(panel, 0, shape.panel_bytes(kernels));
  if (!shape.integer) {
    interleave<1>(shape, source.values, channels, reinterpret_cast<float*>(panel));
  } else if (kernels.code_form == CodeForm::kWide) {
    interleave<2>(shape, source.codes, channels, reinterpret_cast<int8_t*>(panel));
  } else {
    interleave<4>(shape, source.codes, channels, reinterpret_cast<int8_t*>(panel));
  }
  auto* tail = reinterpret_cast<float*>(panel + weight_bytes(kernels, shape));
  std::ranges::copy(source.scales, tail + kTailScales * channels);
  std::ranges::copy(source.bias, tail + kTailBias * channels);
  std::fill_n(tail + kTailFactors * channels, channels, 1.0F);
  std::ranges::copy(source.factors, tail + kTailFactors * channels);
  for (size_t channel = 0; channel < source.scales.size(); ++channel) {
    const size_t depth = source.codes.size() / source.scales.size();
    int32_t sum = 0;
    for (const int8_t code : source.codes.subspan(channel * depth, depth)) sum += code;
    store(tail + kTailWeightSums * channels + channel, sum);
  }
}

void convolve(Workers& workers, const Convolution& convolution) {
  const EncoderKernels& kernels = workers.kernels.encoders;
  const ConvolutionShape& shape = convolution.shape;
  const StagedInput input(workers, convolution);
  const size_t rows = convolution.maps * shape.out_pixels();
  const size_t panels = shape.panels(kernels);
  const size_t panel_bytes = shape.panel_bytes(kernels);
  const size_t blocks = std::max(divide_up(rows, kBlockRows),
                                 std::min(divide_up(rows, 24), divide_up(4 * workers.pool.size(), panels)));
  const size_t block_rows = round_up(divide_up(rows, blocks), 6);

  const auto multiply = [&](size_t panel, const std::byte* weights, const std::byte* upcoming, size_t block,
                            size_t thread) {
    const size_t first = block * block_rows;
    if (first >= rows) return;
    const size_t count = std::min(block_rows, rows - first);
    const std::byte* corners[kBlockRows];
    Grid grids[kBlockRows];
    input.locate(first, count, corners, grids);
    const size_t channel = panel * kernels.panel_channels;
    (shape.integer ? kernels.multiply_codes : kernels.multiply_floats)(
        {corners, grids, count, shape.window.size, input.window_words(), input.line_bytes(), weights,
         reinterpret_cast<const float*>(weights + weight_bytes(kernels, shape)), upcoming,
         from_corner(convolution.residual, first, channel), convolution.activation,
         from_corner(convolution.out, first, channel),
         workers.own_scratch[thread].at_least<float>(divide_up(shape.own_bytes(), sizeof(float)))});
  };
  if (convolution.panels == nullptr) {
    return workers.pool.run(panels, [&](size_t panel, size_t thread) {
      const std::byte* weights = convolution.fetch(panel, thread);
      for (size_t block = 0; block < blocks; ++block) multiply(panel, weights, weights, block, thread);
    });
  }
  // The larger of the weights and the input is read once.
  const bool by_panel = panels * panel_bytes > convolution.maps * shape.height * input.line_bytes();
  workers.pool.run(panels * blocks, [&](size_t task, size_t thread) {
    const auto panel_of = [&](size_t number) { return (by_panel ? number / blocks : number) % panels; };
    multiply(panel_of(task), convolution.panels + panel_of(task) * panel_bytes,
             convolution.panels + panel_of(task + 1) * panel_bytes, by_panel ? task % blocks : task / panels,
             thread);
  });
}

}  // namespace zubda::cpu
