#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "meter/sampler.h"

namespace zubda {

double Usage::total(double Energy::*figure) const {
  double sum = 0;
  for (const Energy& part : parts) sum += part.*figure;
  return sum;
}

EnergySource Usage::source() const {
  return parts.empty() ? EnergySource::kModelled
                       : std::ranges::max_element(parts, {}, &Energy::joules)->source;
}

namespace meter {
namespace {

/// The published watts come with no error. A modelled figure is given within this factor.
constexpr double kModelFactor = 2;
/// Of a part's energy, for each degree above its limit. Our own assumption.
constexpr double kCoolingPerDegree = 0.01;
constexpr double kTickSeconds = 0.01;
constexpr double kBackgroundShare = 0.02;
/// A counter that stands for this many periods, and a second at least, has frozen.
constexpr double kFrozenPeriods = 3;

/// With more of the time missing than this, a figure below the model's range gives way to the model.
constexpr double kMostUnseen = 0.5;

class EnergyAttribution {
 public:
  EnergyAttribution(const Account& account, const Sampler& sampler)
      : account_(account), sampler_(sampler), machine_(sampler.machine()) {
    usage.seconds = account.seconds + account.ceded_seconds;
    usage.ceded_seconds = account.ceded_seconds;
    usage.cpu_seconds = own_seconds() + account.remote_cpu_seconds;
    usage.samples = account.samples;
    usage.watts = machine_.watts;
    usage.flags = machine_.flags;
    for (size_t card = 0; card < account.cards.size(); ++card) add_card(card);
    usage.gpu_heat = heat("GPU", account.gpu_warmth, kGpuLimitCelsius, usage.joules());
    usage.parts.insert(usage.parts.begin(), cpu());
    usage.cpu_heat = heat("CPU", account.cpu_warmth, kCpuLimitCelsius, usage.parts[0].joules);
    if (account.remote_cpu_seconds > 0)
      usage.parts.push_back(modelled("other hosts", account.remote_cpu_seconds));
  }

  Usage usage;

 private:
  double own_seconds() const { return std::max(account_.cpu_seconds, 0.0); }
  double idle_watts() const { return machine_.watts.idle * static_cast<double>(machine_.cpus); }

  /// The CPU time of others. The kernel counts it in ticks, so a little is taken for none.
  double neighbour_seconds() const {
    const double others = account_.machine_cpu_seconds - own_seconds();
    const double noise = kTickSeconds * static_cast<double>(machine_.cpus + 2) +
                         kBackgroundShare * (account_.seconds + own_seconds());
    return others > noise ? others : 0;
  }

  Energy modelled(const std::string& part, double cpu_seconds) const {
    const double joules = cpu_seconds * machine_.watts.full;
    return {part,
            EnergySource::kModelled,
            "the job's CPU time, without memory or disks",
            joules,
            cpu_seconds * machine_.watts.idle,
            joules,
            joules / kModelFactor,
            joules * kModelFactor};
  }

  /// Flags what is doubtful in a source's figure, and gives the job `share` of it.
  Energy measured(const std::string& part, const Source::Facts& facts, const Supply& supply, double share,
                  double idle_watts) {
    const double still = std::min(supply.still_seconds, account_.seconds);
    const bool frozen = still > std::max(1.0, kFrozenPeriods * facts.period_seconds);
    const double missing = std::clamp(supply.gap_seconds + (frozen ? still : 0), 0.0, account_.seconds);
    if (usage.seconds < facts.period_seconds) {
      usage.flags.push_back(
          {"short_region",
           fmt::format("{:.3g} s is shorter than the period of the {} sensor, {:g} s; measure longer work",
                       usage.seconds, part, facts.period_seconds)});
    } else if (supply.gaps != 0 || supply.gap_seconds > 0) {
      usage.flags.push_back(
          {"gap", fmt::format("The {} sensor failed or fell back, and {:.3g} s of its energy is missing",
                              part, missing)});
    } else if (frozen || supply.joules == 0) {
      usage.flags.push_back(
          {"frozen_sensor",
           fmt::format(
               "The {} sensor stood still for {:.3g} s, as it may in a virtual machine; measure on the host",
               part, still)});
    }
    const double joules = supply.joules * share;
    const double counted = account_.seconds - missing;
    return {part,
            facts.kind,
            facts.scope,
            joules,
            std::min(supply.joules, idle_watts * counted) * share,
            supply.joules,
            joules,
            counted > 0 ? joules * account_.seconds / counted : joules,
            supply.gaps,
            missing};
  }

  static void add_idle(Energy& energy, double joules, double uncertainty) {
    energy.joules += joules;
    energy.idle_joules += joules;
    energy.low_joules += joules / uncertainty;
    energy.high_joules += joules * uncertainty;
  }

  Energy cpu() {
    Energy estimate = modelled("cpu", own_seconds());
    if (account_.spare_cpu_seconds > 0) {
      add_idle(estimate, account_.spare_cpu_seconds * machine_.watts.idle, kModelFactor);
      estimate.scope = "the job's CPUs, busy and waiting, without memory or disks";
    }
    const double busy = own_seconds() + neighbour_seconds();
    estimate.machine_joules =
        std::max(estimate.joules,
                 idle_watts() * account_.seconds + (machine_.watts.full - machine_.watts.idle) * busy);
    if (!machine_.cpu) return estimate;

    Supply supply = account_.cpu;
    if (machine_.cpu->facts().covers_cards)
      supply.joules = std::max(0.0, supply.joules - usage.total(&Energy::machine_joules));
    const double share = neighbour_seconds() > 0 ? own_seconds() / busy : 1;
    const double lowest_watts = std::min(idle_watts(), sampler_.lowest_watts(0));
    Energy energy = measured("cpu", machine_.cpu->facts(), supply, share, lowest_watts);
    // Neighbours, however busy, do not pay for the CPUs that the job holds.
    const double held_joules = lowest_watts * account_.spare_cpu_seconds / static_cast<double>(machine_.cpus);
    add_idle(energy, (1 - share) * std::min(supply.joules, held_joules), 1);
    const double unseen = energy.gap_seconds / std::max(account_.seconds, 1e-9);
    if (account_.cpu.joules > 0 && (unseen < kMostUnseen || energy.joules > estimate.low_joules)) {
      energy.high_joules = std::max(energy.high_joules, energy.joules + unseen * estimate.high_joules);
      return energy;
    }
    std::tie(estimate.gaps, estimate.gap_seconds) = std::tie(energy.gaps, energy.gap_seconds);
    return estimate;
  }

  void add_card(size_t number) {
    const Card& card = machine_.cards[number];
    const Supply& supply = account_.cards[number];
    const double lowest = std::min(card.first_watts.value_or(sampler_.lowest_watts(1 + number)),
                                   sampler_.lowest_watts(1 + number));
    const double idle_watts = std::isfinite(lowest) ? lowest : 0;
    double share = 1;
    if (card.has_neighbours && card.first_watts) {
      share = std::max(0.0, 1 - *card.first_watts * (account_.seconds - supply.gap_seconds) /
                                    std::max(supply.joules, 1e-9));
      usage.flags.push_back(
          {"shared_gpu",
           fmt::format("Other processes use {}, so the {:.0f} W that it drew at the start are left to them",
                       card.part, *card.first_watts)});
    }
    Energy energy =
        measured(card.part, card.source.facts(), supply, share, card.has_neighbours ? 0 : idle_watts);
    if (card.has_neighbours) energy.high_joules = std::max(energy.high_joules, energy.machine_joules);
    if (supply.joules == 0 && card.first_watts) {
      energy.source = EnergySource::kModelled;
      energy.scope += ", at the power that it drew at the start";
      energy.joules = energy.low_joules = energy.idle_joules = energy.machine_joules =
          *card.first_watts * account_.seconds;
      energy.high_joules = kModelFactor * energy.joules;
      if (card.has_neighbours) energy.joules = energy.low_joules = energy.idle_joules = 0;
    } else if (supply.joules == 0) {
      usage.flags.push_back(
          {"unreadable_gpu",
           fmt::format("Nothing could be read of {}, so its energy is left out", card.part)});
      return;
    }
    usage.parts.push_back(energy);
    usage.tier = std::max(usage.tier, card.tier);
  }

  std::optional<Heat> heat(std::string_view part, const Warmth& warmth, double limit, double joules) {
    if (warmth.seconds == 0) return std::nullopt;
    if (warmth.peak > limit) {
      usage.flags.push_back({part == "CPU" ? "hot_cpu" : "hot_gpu",
                             fmt::format("The {} was above {:g} C for {:.3g} s, and may have slowed down",
                                         part, limit, warmth.hot_seconds)});
    }
    return Heat{warmth.peak, warmth.degree_seconds / warmth.seconds, limit, warmth.hot_seconds,
                joules * kCoolingPerDegree * warmth.excess_degree_seconds / warmth.seconds};
  }

  const Account& account_;
  const Sampler& sampler_;
  const Machine& machine_;
};

}  // namespace

Usage usage_of(const Account& account, const Sampler& sampler) {
  return EnergyAttribution(account, sampler).usage;
}

}  // namespace meter
}  // namespace zubda
