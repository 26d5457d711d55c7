// Times ResNet's 3x3 convolutions in int8 on one thread: window_speed [ISA]
//
// An exact Winograd transform, F(2x2, 3x3), needs 10 bits for its inputs and 12 for its weights, so x86 would
// multiply them in 16. Its column times just those 16 products, with no transforms, and so is a lower bound.
#include <fmt/core.h>

#include "backend/cpu/instruction_sets.h"
#include "base/percentile.h"
#include "base/stopwatch.h"
#include "encoders/operators/convolution.h"

namespace zubda {
namespace {

/// Values do not change the speed, so all are 0.
double milliseconds(cpu::Workers& workers, const cpu::ConvolutionShape& shape, size_t maps) {
  const cpu::EncoderKernels& kernels = workers.kernels.encoders;
  const std::vector<std::byte> panels(shape.panels(kernels) * shape.panel_bytes(kernels));
  std::vector<std::byte> in(maps * shape.height * shape.width * shape.in_stride);
  std::vector<std::byte> out(maps * shape.out_pixels() * shape.out_channels);
  const auto no_fetch = [](size_t /*panel*/, size_t /*thread*/) -> const std::byte* { return nullptr; };
  std::vector<double> seconds;
  while (seconds.size() < 31) {
    const Stopwatch clock;
    convolve(workers, {shape,
                       maps,
                       {in.data(), shape.in_stride, true},
                       {},
                       Activation::kRelu,
                       {out.data(), shape.out_channels, true},
                       panels.data(),
                       no_fetch});
    seconds.push_back(clock.seconds());
  }
  return 1000 * median(seconds);
}

}  // namespace
}  // namespace zubda

int main(int argc, char** argv) try {
  using namespace zubda;
  ThreadPool pool(1);
  cpu::Workers workers(*cpu::choose_instruction_set(argc > 1 ? argv[1] : "auto").kernels, pool);
  fmt::print("side  channels  widened  8 bits  7 bits  Winograd's products, in ms\n");
  for (size_t side = 56, channels = 64; side >= 7; side /= 2, channels *= 2) {
    const auto direct = [&](size_t run) {
      return milliseconds(workers, {side, side, channels, channels, channels, {3, 1, 1}, true, 1, run}, 1);
    };
    const size_t tiles = divide_up(side, 2);
    fmt::print("{:4}  {:8}  {:7.2f}  {:6.2f}  {:6.2f}  {:6.2f}\n", side, channels, direct(0), direct(1),
               direct(cpu::kLongRun),
               milliseconds(workers, {tiles, tiles, channels, channels, channels, {}, true}, 16));
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
