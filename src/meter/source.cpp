#include "meter/source.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace zubda::meter {

/// A fall is a reset and not a wrap if the wrap would be this large, this sudden and this unlike the past.
constexpr double kSuspectJoules = 1000;
constexpr double kSuspectWatts = 5000;
constexpr double kSuspectRatio = 100;
/// Two reads of one counter may straddle an update.
constexpr double kMirrorJoules = 0.5;
constexpr double kMirrorShare = 0.05;

void Supply::add(const Supply& later, double share) {
  joules += share * later.joules;
  gaps += later.gaps;
  gap_seconds += share * later.gap_seconds;
  still_seconds = later.still_seconds;
}

Source::Source(Facts facts, std::vector<Sensor> sensors) : facts_(std::move(facts)) {
  for (Sensor& sensor : sensors) tracks_.push_back({std::move(sensor)});
}

bool Source::is_readable() const {
  return std::ranges::all_of(tracks_, [](const Track& track) { return track.sensor.read().has_value(); });
}

void Source::forget() {
  sampled_.reset();
  for (Track& track : tracks_) track = {track.sensor};
}

Supply Source::advance(Track& track, std::optional<double> value, double now) const {
  const double elapsed = now - sampled_.value_or(now);
  const bool was_failing = std::exchange(track.failing, !value || *value < 0);
  if (!value || track.failing) return {.gaps = was_failing ? 0U : 1U, .gap_seconds = elapsed};
  const std::optional<double> before = std::exchange(track.value, value);
  const double span = now - std::exchange(track.time, now);
  if (!before) return {.gap_seconds = elapsed};
  if (facts_.kind == EnergySource::kIntegrated)
    return was_failing ? Supply{.gap_seconds = elapsed} : Supply{.joules = (*before + *value) / 2 * span};

  double step = *value - *before;
  if (step < 0) {
    step += track.sensor.range;
    const bool suspect =
        step > std::max({kSuspectJoules, kSuspectWatts * span, kSuspectRatio * track.largest_step});
    if (*before > track.sensor.range || suspect)
      return {.gaps = was_failing ? 0U : 1U, .gap_seconds = elapsed};
  }
  track.largest_step = std::max(track.largest_step, step);
  // A counter went on counting while it could not be read, so that time is no longer missing.
  return {.joules = step, .gap_seconds = was_failing ? elapsed - span : 0};
}

bool Source::mirrors_another(size_t number, const std::vector<Track>& before, double step) const {
  const Sensor& own = tracks_[number].sensor;
  for (size_t other = 0; other < number && !own.package.empty(); ++other) {
    const auto agree = [&](const std::vector<Track>& tracks) {
      if (!tracks[number].value || !tracks[other].value) return false;
      const double apart = std::abs(*tracks[number].value - *tracks[other].value);
      return std::min(apart, std::abs(own.range - apart)) <= kMirrorJoules + kMirrorShare * step;
    };
    if (tracks_[other].sensor.package == own.package && agree(before) && agree(tracks_)) return true;
  }
  return false;
}

Supply Source::sample(double now) {
  const std::vector<Track> before = tracks_;
  Supply all;
  for (size_t number = 0; number < tracks_.size(); ++number) {
    const Supply own = advance(tracks_[number], tracks_[number].sensor.read(), now);
    if (!mirrors_another(number, before, own.joules)) all.joules += own.joules;
    if (!sampled_ || own.joules > 0 || own.gap_seconds != 0) tracks_[number].moved = now;
    all.still_seconds += (now - tracks_[number].moved) / static_cast<double>(tracks_.size());
    all.gaps += own.gaps;
    all.gap_seconds += own.gap_seconds / static_cast<double>(tracks_.size());
  }

  sampled_ = now;
  return all;
}

}  // namespace zubda::meter
