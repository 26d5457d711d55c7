#pragma once

#include <algorithm>
#include <limits>

#include "backend/activation.h"
#include "backend/buffer.h"

// Operations with a state of fixed size. A span's two pages hold the state before its rows, which is empty at
// the start of a sequence, and the state after them. The two may be one page.

namespace zubda {

/// A causal convolution of each column by itself. Its state is its last inputs: F32 [history][width].
struct Convolution {
  static constexpr size_t kMostHistory = 64;

  size_t history() const { return (taps - 1) * dilation; }
  size_t state_bytes() const { return round_up(std::max<size_t>(history(), 1) * width * sizeof(float), 64); }

  size_t width = 0;
  size_t taps = 0;
  size_t dilation = 1;
  Activation activation = Activation::kNone;
  Buffer weights = {};  ///< F32 [taps][width], from the oldest input on.
  Buffer bias = {};
};

/// Gated DeltaNet or Mamba-2. Each head has a matrix S, [key_width][value_width], and for each token
///
///   step = softplus(step input + step_bias), within its limits
///   S *= e^(rate * step)
///   S += key x sigmoid(strength input) * (value - key S)    or in Mamba-2,    S += key x step * value
///   result = query S                                         and in Mamba-2,   + skip * value
///
/// Its state is F32 [heads][value_width / 32, rounded up][key_width][32].
struct Recurrence {
  bool is_delta_rule() const { return skips.empty(); }
  size_t key_head_of(size_t head) const { return tiled ? head % key_heads : head / (heads / key_heads); }
  size_t head_floats() const { return key_width * round_up(value_width, kPanelRows); }
  size_t state_bytes() const { return heads * head_floats() * sizeof(float); }

  size_t heads = 0;
  size_t key_heads = 0;
  size_t key_width = 0;
  size_t value_width = 0;
  bool tiled = false;  ///< Whether the heads that share a key lie key_heads apart, and not side by side.
  float least_step = 0;
  float most_step = std::numeric_limits<float>::max();
  size_t state_offset = 0;  ///< In a page.
  // F32 [heads]
  Buffer rates = {};
  Buffer step_bias = {};
  Buffer skips = {};
};

struct RecurrenceRows {
  Rows queries;
  Rows keys;
  Rows values;  ///< The results take their place.
  Rows steps;
  Rows strengths;  ///< Only for the delta rule.
};

/// What a head's inputs come to for one token: S = decay * S + key x strength * (...).
struct RecurrenceStep {
  /// `strength_input` is null in Mamba-2.
  RecurrenceStep(const Recurrence& recurrence, float rate, float step_input, const float* strength_input);

  float step;
  float decay;
  float strength;
};

}  // namespace zubda
