#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/activation.h"

// The kernels of classifiers and text encoders.
namespace zubda::cpu {

/// Every row of activations has a multiple of this many channels, but for a picture's 4. The spare ones are
/// 0.
constexpr size_t kChannelMultiple = 16;
constexpr size_t kMostPanelChannels = 64;
/// Without VNNI, x86 multiplies bytes into sums of 16 bits, two for each word of four. Weights have a `run`
/// if those sums cannot overflow in so many words together, whatever the input. It is 0, 1 or this.
constexpr size_t kLongRun = 4;

/// A byte `code` stands for (code - zero) * scale.
struct Grid {
  float scale = 1;
  int32_t zero = 0;
};

/// Rows of floats, or of codes on a grid.
struct EncoderRows {
  std::byte* data = nullptr;
  size_t stride = 0;  ///< In values.
  bool coded = false;
  Grid grid = {};
};

/// How the integer product wants its input codes. In none of these can a sum saturate.
enum class CodeForm {
  kUnsigned,  ///< As they are, four to a word.
  kSigned,    ///< Less 128, four to a word.
  kWide,      ///< In 16 bits, two to a word.
};

/// Follows a panel's weights, as arrays of one value for each of its channels.
enum PanelTail : size_t { kTailScales, kTailBias, kTailFactors, kTailWeightSums, kTailArrays };

/// One panel of output channels, for some rows. A row's input is `segments` stretches of `words` 32-bit
/// words, and the panel holds, for each word in turn, every channel's weights for it. Sums run in that order.
///   out = activation(sum * scales + bias + residual) * factors
struct EncoderProduct {
  const std::byte* const* rows;
  const Grid* grids;  ///< Of each row, if it is codes.
  size_t count;
  const size_t* offsets;  ///< Of each segment, in bytes.
  size_t segments;
  size_t words;
  size_t channels;  ///< Those of the panel that the output has: a multiple of kChannelMultiple.
  const std::byte* panel;
  const float* tail;          ///< Null: out = sum.
  const std::byte* upcoming;  ///< The next panel, for prefetching.
  EncoderRows residual;
  Activation activation;
  EncoderRows out;
  float* scratch;  ///< [count][panel_channels]
};

struct CodeProduct {
  CodeForm form;
  void (*multiply)(const EncoderProduct& product);
};

struct EncoderKernels {
  /// For weights that are bytes from -127 to 127.
  const CodeProduct& for_run(size_t run) const { return code_products[run == kLongRun ? 2 : run]; }

  size_t panel_channels;
  CodeProduct code_products[3];
  void (*multiply_floats)(const EncoderProduct& product);
  /// Each of kChannelMultiple channels from its own input. A segment is one float for each.
  void (*multiply_depthwise)(const EncoderProduct& product);
  /// The first `channels` values of some rows, a multiple of kChannelMultiple, as [count][channels].
  void (*read)(const EncoderRows& rows, size_t count, size_t channels, float* out);
  /// Rounds `in`, times `factors` unless that is null.
  void (*round)(const float* in, const float* factors, size_t count, Grid grid, uint8_t* out);
  /// Stretches [low, high] over the values.
  void (*widen_range)(const float* in, size_t count, float& low, float& high);
  /// values = e^(scale * (values - their peak)), with room for a multiple of 32. Returns their sum.
  float (*soften)(float* values, size_t count, float scale);
};

}  // namespace zubda::cpu
