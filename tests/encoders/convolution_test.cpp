#include "encoders/operators/convolution.h"

#include <cmath>

#include "backend/rig.h"
#include "encoders/graph/weights.h"
#include "encoders/operators/full_attention.h"
#include "support/random_weights.h"

namespace zubda::testing {
namespace {

template <typename Value>
cpu::EncoderRows rows_of(std::vector<Value>& values, size_t stride, cpu::Grid grid = {}) {
  return {reinterpret_cast<std::byte*>(values.data()), stride, sizeof(Value) == 1, grid};
}

/// Two maps, and 64 output channels with the same weights but for their sign.
struct Product {
  explicit Product(const cpu::ConvolutionShape& wanted)
      : shape(wanted),
        depth(shape.window.size * shape.window.size * shape.in_channels),
        inputs(2 * shape.height * shape.width * shape.in_stride),
        weights(depth) {}

  std::vector<float> run(const cpu::KernelTable& table, size_t threads) {
    std::vector<int8_t> codes;
    for (size_t at = 0; at < 64 * depth; ++at)
      codes.push_back(static_cast<int8_t>(at / depth % 3 == 0 ? -weights[at % depth] : weights[at % depth]));
    const std::vector<float> values(codes.begin(), codes.end());
    const size_t channels = table.encoders.panel_channels;
    const std::vector<float> ones(channels, 1);
    const VirtualMemory panels(shape.panels(table.encoders) * shape.panel_bytes(table.encoders));
    const auto fetch = [&](size_t panel, size_t /*thread*/) {
      cpu::PanelSource source = {std::span(values).subspan(panel * channels * depth, channels * depth),
                                 std::span(codes).subspan(panel * channels * depth, channels * depth),
                                 ones,
                                 {},
                                 {},
                                 panel};
      std::byte* place = panels.data() + panel * shape.panel_bytes(table.encoders);
      pack_panel(table.encoders, shape, source, place);
      return place;
    };
    ThreadPool pool(threads);
    cpu::Workers workers(table, pool);
    std::vector<float> out(2 * shape.out_pixels() * 64);
    convolve(workers, {shape,
                       2,
                       rows_of(inputs, shape.in_stride, {1, zero}),
                       {},
                       Activation::kNone,
                       rows_of(out, 64),
                       nullptr,
                       fetch});
    return out;
  }

  std::vector<float> expected() const {
    const cpu::Window& window = shape.window;
    const size_t across = window.outputs(shape.width);
    std::vector<float> out;
    for (size_t row = 0; row < 2 * shape.out_pixels(); ++row) {
      int64_t sum = 0;
      for (size_t at = 0; at < depth; ++at) {
        const size_t tap = at / shape.in_channels;
        const size_t y = row % shape.out_pixels() / across * window.step + tap / window.size - window.padding;
        const size_t x = row % across * window.step + tap % window.size - window.padding;
        if (y >= shape.height || x >= shape.width) continue;
        sum += weights[at] *
               (inputs[((row / shape.out_pixels() * shape.height + y) * shape.width + x) * shape.in_stride +
                       at % shape.in_channels] -
                zero);
      }
      for (size_t channel = 0; channel < 64; ++channel)
        out.push_back(static_cast<float>(channel % 3 == 0 ? -sum : sum));
    }
    return out;
  }

  cpu::ConvolutionShape shape;
  size_t depth;
  int32_t zero = 0;
  std::vector<uint8_t> inputs;
  std::vector<int8_t> weights;
};

class EncoderKernels : public EachSet {};
INSTANTIATE_TEST_SUITE_P(Kernels, EncoderKernels, ::testing::ValuesIn(runnable_sets()), name_of_set);

TEST_P(EncoderKernels, IntegerSumsDoNotSaturate) {
  Product product({1, 1, cpu::kMaxConvolutionDepth, cpu::kMaxConvolutionDepth, 64, {}, true});
  std::ranges::fill(product.weights, 127);
  for (const int32_t zero : {0, 255}) {
    product.zero = zero;
    std::ranges::fill(product.inputs, 255 - zero);
    EXPECT_EQ(std::abs(product.expected()[0]), 255.0F * 127 * cpu::kMaxConvolutionDepth);
    EXPECT_EQ(product.run(*GetParam().kernels, 2), product.expected());
  }
}

TEST_P(EncoderKernels, ConvolutionsGiveTheExactSums) {
  const cpu::ConvolutionShape shapes[] = {
      {9, 8, 3, 4, 64, {7, 2, 3}, true},    {3, 5, 250, 256, 64, {3, 1, 1}, true},
      {5, 4, 70, 128, 64, {1, 2, 0}, true}, {8, 12, 3, 4, 64, {4, 4, 0}, true},
      {9, 8, 3, 4, 64, {7, 2, 3}, false},   {3, 3, 250, 256, 64, {3, 2, 1}, false}};
  std::mt19937 random(1);
  for (const cpu::ConvolutionShape& shape : shapes) {
    Product product(shape);
    product.zero = 130;
    for (uint8_t& input : product.inputs) input = static_cast<uint8_t>(random());
    for (int8_t& weight : product.weights)
      weight = static_cast<int8_t>(static_cast<int>(random() % 255) - 127);
    EXPECT_EQ(product.run(*GetParam().kernels, 3), product.expected()) << product.depth;
  }
}

TEST_P(EncoderKernels, BoundedWeightsGiveTheExactSumsOfTheLargestInputs) {
  for (const size_t run : {size_t{1}, cpu::kLongRun}) {
    for (const size_t channels : {size_t{3}, size_t{70}}) {
      const size_t stride = channels == 3 ? 4 : 80;
      Product product({4, 5, channels, stride, 64, {3, 1, 1}, true, 1, run});
      std::ranges::fill(product.inputs, 255);
      // At this scale, most sums would pass 16 bits.
      const encoders::Rounding rounding = {8, run, channels};
      rounding.round_row(normal_floats(product.depth, run, 70), 1, product.weights);
      EXPECT_GT(std::ranges::max(product.weights), 50);
      EXPECT_EQ(product.run(*GetParam().kernels, 2), product.expected()) << run << " " << channels;
    }
  }
}

TEST_P(EncoderKernels, RoundingClampsAndTakesTheNearest) {
  std::vector<float> values = normal_floats(101, 1, 40);
  values[3] = values[100] = 1e30F;
  std::vector<uint8_t> codes(values.size());
  GetParam().kernels->encoders.round(values.data(), nullptr, values.size(), {0.25F, 100}, codes.data());
  for (size_t i = 0; i < values.size(); ++i)
    EXPECT_EQ(codes[i], std::clamp(std::nearbyint(4 * values[i] + 100), 0.0F, 255.0F));
  float low = 0;
  float high = 0;
  GetParam().kernels->encoders.widen_range(values.data(), values.size(), low, high);
  EXPECT_EQ(std::pair(low, high), std::pair(std::ranges::min(values), 1e30F));
}

TEST_P(EncoderKernels, FullAttentionHasTheSameBits) {
  const std::vector<size_t> starts = {0, 1, 71};
  std::vector<float> in = normal_floats(71 * 128, 2);
  const auto run = [&](const cpu::KernelTable& table) {
    ThreadPool pool(2);
    cpu::Workers workers(table, pool);
    std::vector<float> out(71 * 64, 9);
    attend_fully(workers, {2, 20, false}, starts, rows_of(in, 128), rows_of(out, 64));
    return out;
  };
  const std::vector<float> out = run(*GetParam().kernels);
  EXPECT_TRUE(same_bits(out, run(*cpu::choose_instruction_set("portable").kernels)));
  EXPECT_TRUE(same_bits(std::span(out).first(40), std::span(in).subspan(80, 40)));  // A lone token's values.
}

}  // namespace
}  // namespace zubda::testing
