#pragma once

#include "base/json.h"
#include "meter/report.h"
#include "zubda/footprint.h"

namespace zubda::server {

/// The process's meter, and where its energy is from.
struct EnergyAccount {
  EnergyAccount(Meter& own, const SiteOptions& options) : meter(own), site(options, own.total().tier) {}

  /// For a request's `usage`.
  Json describe(double joules) const {
    return Json::Object{{"joules", joules},
                        {"source", meter::name_of(meter.total().source())},
                        {"co2_grams", site.co2_grams(joules)},
                        {"water_litres", site.water_litres(joules)},
                        {"region", site.region}};
  }

  Meter& meter;
  Site site;
};

}  // namespace zubda::server
