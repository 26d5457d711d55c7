#pragma once

#include "engine/runtime.h"
#include "quantize/inventory.h"
#include "quantize/quantize.h"

namespace zubda {

/// What each step of quantizing a language model takes at least, beside what the process holds now. Memory
/// beyond that saves time, and changes no result.
class MemoryNeeds {
 public:
  struct Rooms {
    uint64_t judged_weights;  ///< For each of two models.
    uint64_t calibrated_weights;
    uint64_t sums;
    bool trains;  ///< Whether qat fits.
  };

  /// `length` is that of the sequences, of which calibration takes `sequences`.
  MemoryNeeds(const Runtime& runtime, const LayeredModel& model, const Inventory& inventory,
              const QuantizeOptions& options, size_t length, size_t sequences);

  /// Refuses a budget that is too small for the method, or with no method, for calibration.
  Rooms check(bool writes_text) const;

 private:
  const Runtime& runtime_;
  std::optional<Method> method_;
  uint64_t writing_;
  uint64_t judging_ = 0;
  uint64_t rounding_ = 0;
  uint64_t calibrating_ = 0;
  uint64_t training_ = 0;
  // Of one layer, at most:
  uint64_t least_sums_ = 0;
  uint64_t all_sums_ = 0;
  uint64_t weights_ = 0;
};

/// Fails unless the budget holds `bytes`. With little to spare, it makes the heap give back what is freed.
void require_memory(const Runtime& runtime, uint64_t bytes, std::string_view work, std::string_view lesser);

}  // namespace zubda
