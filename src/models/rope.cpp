#include "models/rope.h"

#include <numbers>

#include "base/error.h"
#include "base/portable_math.h"

namespace zubda {
namespace {

// Frequencies and angles are rounded to F32 where transformers rounds them: at long range that rounding is
// a visible part of the angle.

float positive(const JsonField& field) {
  const double value = field.number();
  if (!(value > 1e-30 && value < 1e30)) field.refuse("must be above zero");
  return static_cast<float>(value);
}

/// Slows the waves that are longer than the original context, keeps the short ones, and blends between.
void scale_llama3(const JsonField& parameters, float original_context, std::vector<float>& frequencies) {
  const float factor = positive(parameters["factor"]);
  const float fewest_turns = positive(parameters["low_freq_factor"]);
  const float most_turns = positive(parameters["high_freq_factor"]);
  if (most_turns < fewest_turns) parameters["high_freq_factor"].refuse("must not be below low_freq_factor");
  for (float& frequency : frequencies) {
    const float turns = original_context / (2 * std::numbers::pi_v<float> / frequency);
    if (turns <= fewest_turns) {
      frequency /= factor;
    } else if (turns < most_turns) {
      const float kept = (turns - fewest_turns) / (most_turns - fewest_turns);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

}  // namespace

Rope::Rope(const JsonField& config, size_t head_width, size_t max_positions) {
  const JsonField legacy = config["rope_scaling"];
  const JsonField parameters =
      legacy.present() && !legacy.object().empty() ? legacy : config["rope_parameters"];
  const auto setting = [&](std::string_view name) {
    return JsonField(parameters[name].or_else(config[name]));
  };

  if (const JsonField part = setting("partial_rotary_factor"); part.number_or(1) != 1) {
    part.refuse("is not supported: only whole heads are rotated");
  }
  const JsonField theta = setting("rope_theta");
  const float base = theta.present() ? positive(theta) : 10000;
  for (size_t i = 0; i < head_width; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_width);
    frequencies_.push_back(1 / static_cast<float>(portable::pow(base, exponent)));
  }

  const JsonField type_field = parameters["rope_type"].or_else(parameters["type"]);
  const std::string type = type_field.string_or("default");
  if (type == "llama3") {
    const char* key = "original_max_position_embeddings";
    const JsonField original = config[key].or_else(parameters[key]);
    scale_llama3(parameters, original.present() ? positive(original) : static_cast<float>(max_positions),
                 frequencies_);
  } else if (type == "linear") {
    const float factor = positive(parameters["factor"]);
    for (float& frequency : frequencies_) frequency /= factor;
  } else if (type != "default") {
    type_field.refuse(fmt::format(
        "is {}, which is not supported; the RoPE types are default, linear and llama3", quote(type)));
  }
}

void Rope::angles_at(size_t position, float* out) const {
  for (size_t pair = 0; pair < pairs(); ++pair) {
    const auto [sin, cos] = portable::sin_cos(static_cast<float>(position) * frequencies_[pair]);
    out[pair] = static_cast<float>(cos);
    out[pairs() + pair] = static_cast<float>(sin);
  }
}

}  // namespace zubda
