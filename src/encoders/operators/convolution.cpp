#include "encoders/operators/convolution.h"

#include <algorithm>
#include <cmath>

namespace zubda::cpu {
namespace {

constexpr size_t kBlockRows = 198;

size_t staged_value_bytes(const EncoderKernels& kernels, const ConvolutionShape& shape) {
  if (!shape.integer) return sizeof(float);
  return shape.code_product(kernels).form == CodeForm::kWide ? 2 : 1;
}

/// The input channels that a panel reads. With groups, it holds zeros for those that are not a channel's own.
class InputSlice {
 public:
  InputSlice(const EncoderKernels& kernels, const ConvolutionShape& shape)
      : width(shape.groups == 1 ? shape.in_stride : 0), shape_(shape), channels_(kernels.panel_channels) {
    for (size_t first = 0; shape.groups > 1 && first < shape.out_channels; first += channels_) {
      const size_t end = own_start(std::min(first + channels_, shape.out_channels) - 1) + own_width();
      width = std::max(width, round_up(end, 4) - own_start(first) / 4 * 4);
    }
  }

  size_t start(size_t panel) const {
    return std::min(own_start(panel * channels_) / 4 * 4, shape_.in_stride - width);
  }
  size_t own_start(size_t channel) const {
    return channel / (shape_.out_channels / shape_.groups) * own_width();
  }
  size_t own_width() const { return shape_.in_channels / shape_.groups; }

  size_t width;

 private:
  const ConvolutionShape& shape_;
  size_t channels_;
};

size_t weight_bytes(const EncoderKernels& kernels, const ConvolutionShape& shape) {
  if (shape.is_depthwise()) return kernels.panel_channels * shape.taps() * sizeof(float);
  return kernels.panel_channels * shape.taps() * InputSlice(kernels, shape).width *
         (shape.integer ? 1 : sizeof(float));
}

/// To [word][channel][kPerWord].
template <size_t kPerWord, typename Weight>
void interleave(const EncoderKernels& kernels, const ConvolutionShape& shape, std::span<const Weight> from,
                size_t panel, Weight* to) {
  const size_t panel_channels = kernels.panel_channels;
  const InputSlice slice(kernels, shape);
  const size_t own = slice.own_width();
  const size_t depth = shape.taps() * own;
  const size_t channels = from.size() / depth;
  for (size_t channel = 0; shape.groups > 1 && channel < channels; ++channel) {
    const size_t start = slice.own_start(panel * panel_channels + channel) - slice.start(panel);
    for (size_t column = 0; column < depth; ++column) {
      const size_t at = shape.is_depthwise() ? column : column / own * slice.width + start + column % own;
      to[(at / kPerWord * panel_channels + channel) * kPerWord + at % kPerWord] =
          from[channel * depth + column];
    }
  }
  for (size_t tap = 0; shape.groups == 1 && tap < shape.taps(); ++tap) {
    for (size_t input = 0; input < own; input += kPerWord) {
      const Weight* source = from.data() + tap * own + input;
      Weight* word = to + (tap * slice.width + input) * panel_channels;
      const size_t count = std::min(kPerWord, own - input);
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
        lines_(shape_.window.padded(shape_.height)),
        pixel_bytes_(shape_.in_stride * staged_value_bytes(kernels_, shape_)),
        line_bytes_(shape_.window.padded(shape_.width) * pixel_bytes_),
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
  /// From a window's corner: of each of its lines, or with groups of each of its pixels.
  std::vector<size_t> segment_offsets() const {
    const size_t across = shape_.groups == 1 ? 1 : shape_.window.size;
    std::vector<size_t> offsets;
    for (size_t at = 0; at < shape_.window.size * across; ++at)
      offsets.push_back(at / across * line_bytes_ + at % across * pixel_bytes_);
    return offsets;
  }

  /// The corner of each output pixel's window, and its grid.
  void locate(size_t first, size_t count, size_t skipped_bytes, const std::byte** corners,
              Grid* grids) const {
    const Window& window = shape_.window;
    const size_t across = window.outputs(shape_.width);
    const size_t down = window.outputs(shape_.height);
    size_t x = first % across;
    size_t y = first / across % down;
    size_t map = first / across / down;
    const size_t step_bytes = window.step * pixel_bytes_;
    for (size_t row = 0; row < count; x = 0) {
      const size_t some = std::min(across - x, count - row);
      const std::byte* corner =
          data_ + (map * lines_ + y * window.step) * line_bytes_ + x * step_bytes + skipped_bytes;
      std::fill_n(grids + row, some, grid_of(map));
      for (const size_t end = row + some; row < end; ++row, corner += step_bytes) corners[row] = corner;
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
    const size_t all = shape_.window.padded(shape_.width) * shape_.in_stride;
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
    const CodeForm form = shape_.code_product(kernels_).form;
    const bool direct = form == CodeForm::kUnsigned;
    if (direct) codes = reinterpret_cast<uint8_t*>(out);
    clear_margins(codes, static_cast<uint8_t>(grid_of(map).zero));
    if (inner != 0 && job_.in.coded) std::memcpy(codes + margin, row_at(job_.in, row), inner);
    if (inner != 0 && !job_.in.coded)
      kernels_.round(floats_at(job_.in, row), nullptr, inner, grid_of(map), codes + margin);
    if (!direct) convert_codes(form, codes, all, out);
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
  const size_t pixels = window.padded(height) * window.padded(width);
  return maps * (pixels * in_stride * staged_value_bytes(kernels, *this) + sizeof(Grid));
}

size_t ConvolutionShape::own_bytes() const {
  if (is_depthwise()) return depthwise_bytes(*this);
  return std::max(window.padded(width) * in_stride, kBlockRows * kMostPanelChannels * sizeof(float));
}

void pack_panel(const EncoderKernels& kernels, const ConvolutionShape& shape, const PanelSource& source,
                std::byte* panel) {
  const size_t channels = kernels.panel_channels;
  std::memset(panel, 0, shape.panel_bytes(kernels));
  if (!shape.integer) {
    interleave<1>(kernels, shape, source.values, source.number, reinterpret_cast<float*>(panel));
  } else if (shape.code_product(kernels).form == CodeForm::kWide) {
    interleave<2>(kernels, shape, source.codes, source.number, reinterpret_cast<int8_t*>(panel));
  } else {
    interleave<4>(kernels, shape, source.codes, source.number, reinterpret_cast<int8_t*>(panel));
  }
  auto* tail = reinterpret_cast<float*>(panel + weight_bytes(kernels, shape));
  std::ranges::copy(source.scales, tail + kTailScales * channels);
  std::ranges::copy(source.bias, tail + kTailBias * channels);
  std::fill_n(tail + kTailFactors * channels,
              std::min(channels, shape.out_channels - source.number * channels), 1.0F);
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
  if (shape.is_depthwise()) return convolve_depthwise(workers, convolution);
  const StagedInput input(workers, convolution);
  const InputSlice slice(kernels, shape);
  const std::vector<size_t> offsets = input.segment_offsets();
  const size_t value_size = staged_value_bytes(kernels, shape);
  const size_t words = shape.taps() / offsets.size() * slice.width * value_size / 4;
  const size_t tail_offset = weight_bytes(kernels, shape);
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
    input.locate(first, count, slice.start(panel) * value_size, corners, grids);
    const size_t channel = panel * kernels.panel_channels;
    (shape.integer ? shape.code_product(kernels).multiply : kernels.multiply_floats)(
        {corners, grids, count, offsets.data(), offsets.size(), words,
         std::min(kernels.panel_channels, convolution.out.stride - channel), weights,
         reinterpret_cast<const float*>(weights + tail_offset), upcoming,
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
