#include "text/chat/jinja/budget.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/units.h"

namespace zubda::jinja {
namespace {

constexpr size_t kBaseSteps = 4'000'000;
constexpr size_t kStepsPerInputByte = 16;
constexpr size_t kStepsBetweenChecks = 1 << 16;
constexpr size_t kBaseMemory = 128 << 20;
constexpr size_t kMemoryPerInputByte = 64;
constexpr size_t kMaxMemory = size_t{2} << 30;

struct Allowance {
  size_t limit = SIZE_MAX;
  size_t spent = 0;

  bool take(size_t amount) {
    if (amount > limit - spent) return false;
    spent += amount;
    return true;
  }
};

thread_local Allowance step_allowance;
thread_local Allowance memory_allowance;

}  // namespace

Budget::Budget(size_t input_bytes) {
  step_allowance = {kBaseSteps + kStepsPerInputByte * input_bytes};
  memory_allowance = {std::min(kBaseMemory + kMemoryPerInputByte * input_bytes, kMaxMemory)};
}

Budget::~Budget() { step_allowance = memory_allowance = {}; }

void spend_steps(size_t steps) {
  if (step_allowance.spent % kStepsBetweenChecks + steps >= kStepsBetweenChecks) throw_if_interrupted();
  if (step_allowance.take(steps)) return;
  fail("the template takes more than {} steps; shorten the chat or fix the template", step_allowance.limit);
}

void spend_memory(size_t bytes) {
  if (memory_allowance.take(bytes)) return;
  fail("the template builds more than {} of values; shorten the chat or fix the template",
       format_bytes(memory_allowance.limit));
}

DepthGuard::DepthGuard(size_t& depth, size_t limit) : depth_(depth) {
  check_depth(depth_ + 1, limit);
  ++depth_;
}

void check_depth(size_t depth, size_t limit) {
  if (depth > limit) fail("nested more than {} levels deep; simplify the template", limit);
}

}  // namespace zubda::jinja
