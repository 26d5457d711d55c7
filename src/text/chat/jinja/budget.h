#pragma once

#include <cstddef>

namespace zubda::jinja {

constexpr size_t kMaxTemplateBytes = 1 << 20;
constexpr size_t kMaxSyntaxDepth = 200;
constexpr size_t kMaxEvaluationDepth = 400;
constexpr size_t kMaxValueDepth = 200;
constexpr size_t kMaxTextBytes = 256 << 20;
constexpr size_t kMaxRangeItems = 100'000;  // As in jinja2's sandbox.

/// Bounds the work of this thread while it lives. The allowance is a constant plus a multiple of the input's
/// size, so a long chat passes and a runaway template stops early. Memory is counted as it is taken and
/// never given back, which bounds the time spent copying too.
class Budget {
 public:
  explicit Budget(size_t input_bytes);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();
};

void spend_steps(size_t steps = 1);
void spend_memory(size_t bytes);
/// Pays for reading `bytes` of text.
inline void spend_scan(size_t bytes) { spend_steps(1 + bytes / 16); }

/// Counts one level of recursion while it lives.
class DepthGuard {
 public:
  DepthGuard(size_t& depth, size_t limit);
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  size_t& depth_;
};

void check_depth(size_t depth, size_t limit);

}  // namespace zubda::jinja
