#include "backend/recurrence.h"

#include <algorithm>
#include <cmath>

#include "base/portable_math.h"

namespace zubda {

RecurrenceStep::RecurrenceStep(const Recurrence& recurrence, float rate, float step_input,
                               const float* strength_input) {
  const bool is_linear = step_input > 20 || std::isnan(step_input);
  step = std::clamp(is_linear ? step_input : static_cast<float>(portable::log(1 + portable::exp(step_input))),
                    recurrence.least_step, recurrence.most_step);
  // A smaller factor would fill the state with subnormal numbers, which are slow.
  decay = rate * step < -50 ? 0 : static_cast<float>(portable::exp(rate * step));
  strength = strength_input == nullptr ? step : static_cast<float>(1 / (1 + portable::exp(-*strength_input)));
}

}  // namespace zubda
