#include "zubda/footprint.h"

#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "base/words.h"
#include "meter/settings.h"

namespace zubda {
namespace {

#include "grid_tables.inc"

constexpr double kJoulesPerKwh = 3.6e6;
constexpr double kWorldLitresPerKwh = 4.81;

struct Overheads {
  double pue;
  double cooling;
  double infrastructure;
};
/// By tier, from ML-EcoLyzer.
constexpr Overheads kOverheads[] = {{1.1, 1.05, 1.0}, {1.2, 1.1, 1.0}, {1.4, 1.4, 1.2}};

enum Column { kShortCode, kLongCode, kName, kValue, kYear };
using Row = std::vector<std::string_view>;

std::vector<Row> rows_of(std::string_view table) {
  std::vector<Row> rows;
  for (const std::string_view line : split(trim(table.substr(table.find('\n'))), '\n'))
    rows.push_back(split(line, ','));
  return rows;
}

/// Without case, spaces or punctuation.
std::string plain(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, [](char letter) {
    return std::string_view(" \t\r\n-_.'").find(letter) != std::string_view::npos;
  });
  return letters;
}

Row find_region(const std::string& typed) {
  constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
      {"uk", "gbr"},         {"greatbritain", "gbr"}, {"unitedstatesofamerica", "usa"},
      {"uae", "are"},        {"global", "wld"},       {"czechrepublic", "cze"},
      {"turkiye", "tur"},    {"türkiye", "tur"},      {"ivorycoast", "civ"},
      {"côtedivoire", "civ"}};
  std::string wanted = plain(typed);
  for (const auto& [alias, code] : kAliases) wanted = wanted == alias ? code : wanted;
  std::vector<std::string> names;
  for (const Row& row : rows_of(kCarbonTable)) {
    for (const Column column : {kShortCode, kLongCode, kName}) {
      if (!wanted.empty() && plain(row[column]) == wanted) return row;
    }
    names.emplace_back(row[kName]);
  }
  fail_usage("--region {} is no country's name or ISO code; the nearest are: {}. Or give --carbon-intensity",
             quote(typed), fmt::join(nearest_names(typed, names), ", "));
}

}  // namespace

Site::Site(const SiteOptions& options, MachineTier metered)
    : tier(options.tier.value_or(metered)), price(options.price), hourly_price(options.hourly_price) {
  for (const meter::SiteNumber& number : meter::kSiteNumbers) {
    const std::optional<double>& value = options.*number.member;
    if (value && !(*value >= number.lowest && *value <= number.highest))
      fail_usage("{} must be a number from {} to {}, not {}", number.flag, number.lowest, number.highest,
                 *value);
  }
  const Overheads& overheads = kOverheads[static_cast<size_t>(tier)];
  pue = options.pue.value_or(overheads.pue);
  cooling_overhead = overheads.cooling;
  infrastructure_overhead = overheads.infrastructure;

  const Row carbon = find_region(options.region.value_or("WLD"));
  region = carbon[kLongCode] == "WLD" ? "world average" : carbon[kName];
  carbon_intensity = options.carbon_intensity.value_or(to_number(carbon[kValue]).value_or(0));
  carbon_origin = options.carbon_intensity
                      ? "given"
                      : fmt::format("{}, {}; Ember and Our World in Data", region, carbon[kYear]);

  water_intensity = kWorldLitresPerKwh;
  water_origin = "world average; World Resources Institute";
  for (const Row& water : rows_of(kWaterTable)) {
    if (water[kLongCode] != carbon[kLongCode]) continue;
    water_intensity = to_number(water[kValue]).value_or(0);
    water_origin = fmt::format("{}, {}; World Resources Institute", region, water[kYear]);
  }
  if (options.water_intensity)
    std::tie(water_intensity, water_origin) = std::pair(*options.water_intensity, "given");
}

double Site::co2_grams(double joules) const { return joules / kJoulesPerKwh * carbon_intensity * pue; }

double Site::water_litres(double joules) const {
  return joules / kJoulesPerKwh * water_intensity * cooling_overhead * infrastructure_overhead;
}

std::optional<double> Site::cost(double joules, double seconds) const {
  if (!price && !hourly_price) return std::nullopt;
  return joules / kJoulesPerKwh * pue * price.value_or(0) + seconds / 3600 * hourly_price.value_or(0);
}

std::optional<double> sustainability_score(double parameters, double bits, double co2_grams_per_inference) {
  const double score = parameters / 1e6 * bits / 32 / co2_grams_per_inference;
  return std::isfinite(score) ? std::optional(score) : std::nullopt;
}

}  // namespace zubda
