#pragma once

#include <limits>

#include "meter/machine.h"

namespace zubda::meter {

constexpr double kCpuLimitCelsius = 85;
constexpr double kGpuLimitCelsius = 80;

/// Temperatures over some time.
struct Warmth {
  void add(const Warmth& later);

  double seconds = 0;  ///< For which there were readings.
  double degree_seconds = 0;
  double hot_seconds = 0;
  double excess_degree_seconds = 0;
  double peak = std::numeric_limits<double>::lowest();
};

/// All that was counted over some time. Its size does not grow.
struct Account {
  /// Of `later`'s time and energy only `share` is taken. Temperatures and counts are taken whole.
  void add(const Account& later, double share = 1);

  double seconds = 0;
  double ceded_seconds = 0;  ///< Time that passed, but was others' share.
  /// For which the job held CPUs without using them.
  double spare_cpu_seconds = 0;
  double cpu_seconds = 0;  ///< The job's, on this machine.
  double remote_cpu_seconds = 0;
  double machine_cpu_seconds = 0;
  uint64_t samples = 0;
  Supply cpu;
  std::vector<Supply> cards;
  Warmth cpu_warmth;
  Warmth gpu_warmth;
};

/// Reads a machine's sensors, and says when to do so again. Its caller keeps the time.
class Sampler {
 public:
  static constexpr double kFastSeconds = 0.2;
  static constexpr double kSlowSeconds = 1;

  explicit Sampler(Machine machine);
  const Machine& machine() const { return machine_; }
  bool has_sensors() const;

  /// What the sensors counted since the last call, which for the first is nothing.
  Account sample(double now);
  /// Makes the next sample a first one.
  void forget();
  double period() const { return period_; }
  /// The lowest power that the CPU's source (0) or a card's (from 1) has shown.
  double lowest_watts(size_t source) const { return trends_[source].lowest; }

 private:
  struct Trend {
    double joules = 0;  ///< Since `paced_`.
    std::optional<double> watts = {};
    double lowest = std::numeric_limits<double>::infinity();
    bool has_gap = false;
  };

  void set_pace(double now);

  Machine machine_;
  std::vector<Trend> trends_;
  std::optional<double> sampled_;
  std::optional<double> cpu_celsius_;
  std::optional<double> gpu_celsius_;
  double paced_ = 0;
  double changed_ = 0;
  double period_ = kFastSeconds;
};

/// Shares out an account's energy, and models what no sensor gave.
Usage usage_of(const Account& account, const Sampler& sampler);

}  // namespace zubda::meter
