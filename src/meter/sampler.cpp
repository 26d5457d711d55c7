#include "meter/sampler.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace zubda::meter {
namespace {

/// Power has changed if it differs by both of these.
constexpr double kChangeShare = 0.05;
constexpr double kChangeWatts = 0.5;
/// Bursts come in groups, so the pace stays fast for a while after each.
constexpr double kHoldSeconds = 5;
constexpr double kEasing = 1.25;

Warmth take_temperature(const std::vector<Reader>& thermometers, double limit, double seconds,
                        std::optional<double>& last) {
  std::optional<double> hottest;
  for (const Reader& read : thermometers) hottest = std::max(hottest, read());
  const std::optional<double> before = std::exchange(last, hottest);
  Warmth warmth;
  for (const std::optional<double>& end : {before, hottest}) {
    if (!end) continue;
    const double half = seconds / 2;
    warmth.add({half, *end * half, *end > limit ? half : 0, std::max(*end - limit, 0.0) * half, *end});
  }
  return warmth;
}

}  // namespace

void Warmth::add(const Warmth& later) {
  seconds += later.seconds;
  degree_seconds += later.degree_seconds;
  hot_seconds += later.hot_seconds;
  excess_degree_seconds += later.excess_degree_seconds;
  peak = std::max(peak, later.peak);
}

void Account::add(const Account& later, double share) {
  for (const auto figure : {&Account::seconds, &Account::spare_cpu_seconds, &Account::cpu_seconds,
                            &Account::remote_cpu_seconds, &Account::machine_cpu_seconds})
    this->*figure += share * (later.*figure);
  ceded_seconds += later.ceded_seconds + (1 - share) * later.seconds;
  samples += later.samples;
  cpu.add(later.cpu, share);
  cards.resize(std::max(cards.size(), later.cards.size()));
  for (size_t card = 0; card < later.cards.size(); ++card) cards[card].add(later.cards[card], share);
  cpu_warmth.add(later.cpu_warmth);
  gpu_warmth.add(later.gpu_warmth);
}

Sampler::Sampler(Machine machine) : machine_(std::move(machine)), trends_(1 + machine_.cards.size()) {}

bool Sampler::has_sensors() const {
  return machine_.cpu || !machine_.cpu_thermometers.empty() || !machine_.gpu_thermometers.empty() ||
         !machine_.cards.empty();
}

void Sampler::forget() {
  sampled_ = cpu_celsius_ = gpu_celsius_ = std::nullopt;
  if (machine_.cpu) machine_.cpu->forget();
  for (Card& card : machine_.cards) card.source.forget();
  for (Trend& trend : trends_) trend = {.lowest = trend.lowest};
  period_ = kFastSeconds;
}

Account Sampler::sample(double now) {
  if (!sampled_) paced_ = changed_ = now;
  Account account;
  account.seconds = now - std::exchange(sampled_, now).value_or(now);
  account.samples = 1;
  const auto follow = [&](size_t number, Source& source) {
    const Supply supply = source.sample(now);
    trends_[number].joules += supply.joules;
    trends_[number].has_gap |= supply.gap_seconds != 0;
    return supply;
  };
  if (machine_.cpu) account.cpu = follow(0, *machine_.cpu);
  for (Card& card : machine_.cards) account.cards.push_back(follow(1 + account.cards.size(), card.source));
  account.cpu_warmth =
      take_temperature(machine_.cpu_thermometers, kCpuLimitCelsius, account.seconds, cpu_celsius_);
  account.gpu_warmth =
      take_temperature(machine_.gpu_thermometers, kGpuLimitCelsius, account.seconds, gpu_celsius_);
  // Samples at the edges of regions may be too close together to show a power.
  if (now - paced_ > 0.9 * kFastSeconds) set_pace(now);
  return account;
}

void Sampler::set_pace(double now) {
  for (Trend& trend : trends_) {
    const double watts = std::exchange(trend.joules, 0) / (now - paced_);
    const double before = std::exchange(trend.watts, watts).value_or(watts);
    if (std::abs(watts - before) > std::max(kChangeWatts, kChangeShare * before)) changed_ = now;
    if (!std::exchange(trend.has_gap, false) && watts > 0) trend.lowest = std::min(trend.lowest, watts);
  }
  paced_ = now;
  period_ = now - changed_ < kHoldSeconds ? kFastSeconds : std::min(period_ * kEasing, kSlowSeconds);
}

}  // namespace zubda::meter
