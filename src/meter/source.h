#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "zubda/meter.h"

namespace zubda::meter {

/// Nothing if the read fails.
using Reader = std::function<std::optional<double>()>;

/// One counter of joules, or one gauge of watts.
struct Sensor {
  Reader read;
  double range = 0;  ///< Where a counter wraps. 0 if that is unknown.
  /// Sensors that have the same may be views of one counter.
  std::string package = {};
};

/// What a source gave over some time.
struct Supply {
  void add(const Supply& later, double share = 1);

  double joules = 0;
  uint64_t gaps = 0;
  double gap_seconds = 0;  ///< Whose energy is missing.
  /// At the end, how long the counters had not moved, on average.
  double still_seconds = 0;
};

/// Sensors whose sum is the energy of one part of the machine.
class Source {
 public:
  struct Facts {
    EnergySource kind;
    std::string scope;
    double period_seconds;      ///< How often the sensors change.
    bool covers_cards = false;  ///< Whether it is of the whole machine.
  };

  Source(Facts facts, std::vector<Sensor> sensors);
  const Facts& facts() const { return facts_; }
  bool is_readable() const;

  /// What was used since the last call. The first gives nothing.
  Supply sample(double now);
  /// Makes the next sample a first one.
  void forget();

 private:
  struct Track {
    Sensor sensor;
    std::optional<double> value = {};  ///< The last good one, and its time.
    double time = 0;
    bool failing = false;
    double largest_step = 0;
    double moved = 0;  ///< When it last did.
  };

  Supply advance(Track& track, std::optional<double> value, double now) const;
  bool mirrors_another(size_t number, const std::vector<Track>& before, double step) const;

  Facts facts_;
  std::vector<Track> tracks_;
  std::optional<double> sampled_;
};

}  // namespace zubda::meter
