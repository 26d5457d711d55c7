#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

namespace zubda {

struct GiveBack {
  void operator()(std::atomic<uint64_t>* taken) const { *taken -= bytes; }
  uint64_t bytes = 0;
};
/// A part of a budget, which returns to it when this ends.
using Reservation = std::unique_ptr<std::atomic<uint64_t>, GiveBack>;

inline uint64_t bytes_of(const Reservation& held) { return held ? held.get_deleter().bytes : 0; }

/// The RAM or the VRAM that everything in a process shares. It must outlive its reservations.
class MemoryBudget {
 public:
  MemoryBudget(uint64_t capacity, bool is_given) : capacity_(capacity), is_given_(is_given) {}
  /// `ram`, lowered with a note to what is available. Without it, nearly all that is available.
  static MemoryBudget of_ram(std::optional<uint64_t> ram);
  /// The most RAM that this process could hold now.
  static uint64_t available_ram();

  uint64_t capacity() const { return capacity_; }
  /// Whether the user chose it, and so could raise it.
  bool is_given() const { return is_given_; }
  uint64_t taken() const { return taken_; }
  uint64_t left() const { return capacity_ - std::min(capacity_, taken()); }

  /// Takes what is left, up to `ample`, but `least` in any case. An overdraft is refused by the next model to
  /// be planned, since only that can name the smallest budget that would hold everything.
  [[nodiscard]] Reservation reserve(uint64_t least, uint64_t ample = 0);

 private:
  const uint64_t capacity_;
  const bool is_given_;
  std::atomic<uint64_t> taken_ = 0;
};

}  // namespace zubda
