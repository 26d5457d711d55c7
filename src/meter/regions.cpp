#include "meter/regions.h"

#include "base/error.h"
#include "base/words.h"

namespace zubda::meter {
namespace {

#include "grid_tables.inc"

constexpr double kWorldLitresPerKwh = 4.81;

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
    return std::string_view(" \t\r\n-_.':/").find(letter) != std::string_view::npos;
  });
  return letters;
}

std::optional<Grid> find_country(std::string_view typed) {
  constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
      {"uk", "gbr"},         {"greatbritain", "gbr"}, {"unitedstatesofamerica", "usa"},
      {"uae", "are"},        {"global", "wld"},       {"czechrepublic", "cze"},
      {"turkiye", "tur"},    {"türkiye", "tur"},      {"ivorycoast", "civ"},
      {"côtedivoire", "civ"}};
  std::string wanted = plain(typed);
  for (const auto& [alias, code] : kAliases) wanted = wanted == alias ? code : wanted;
  for (const Row& row : rows_of(kCarbonTable)) {
    if (wanted.empty() || std::ranges::none_of(std::span(row).first(kValue),
                                               [&](std::string_view cell) { return plain(cell) == wanted; }))
      continue;
    const std::string name(row[kLongCode] == "WLD" ? "world average" : row[kName]);
    Grid grid = {name, to_number(row[kValue]).value_or(0),
                 fmt::format("{}, {}; Ember and Our World in Data", name, row[kYear]), kWorldLitresPerKwh,
                 "world average; World Resources Institute"};
    if (name == "Georgia") grid.name += " (the country)";
    for (const Row& water : rows_of(kWaterTable)) {
      if (water[kLongCode] != row[kLongCode]) continue;
      grid.litres_per_kwh = to_number(water[kValue]).value_or(0);
      grid.water_origin = fmt::format("{}, {}; World Resources Institute", name, water[kYear]);
    }
    return grid;
  }
  return std::nullopt;
}

/// A part of a country, which has the country's water, and its carbon too if `grams` is empty.
Grid within(std::string_view country, const std::string& name, std::string_view grams, std::string_view year,
            std::string_view credit) {
  Grid grid = find_country(country).value();
  grid.name = name;
  if (const std::optional<double> own = to_number(grams))
    std::tie(grid.grams_per_kwh, grid.carbon_origin) =
        std::pair(*own, fmt::format("{}, {}; {}", name, year, credit));
  return grid;
}

std::optional<Grid> find_state(std::string_view typed) {
  for (const Row& row : rows_of(kStateTable)) {  // Code, name, grams, year.
    if (plain(row[0]) == plain(typed) || plain(row[1]) == plain(typed) ||
        plain(row[0]) == "us" + plain(typed))
      return within("US", fmt::format("{}, United States", row[1]), row[2], row[3], "EPA eGRID");
  }
  return std::nullopt;
}

std::optional<Grid> find_cloud_region(std::string_view typed) {
  std::vector<Row> found;  // Provider, region, place, country, grams, year, credit.
  for (const Row& row : rows_of(kCloudTable)) {
    // Only a hyphen tells AWS's us-east-1 from Google's us-east1.
    if (row[1] == lower_case(trim(typed))) {
      found = {row};
      break;
    }
    if (plain(row[1]) == plain(typed) || plain(row[0]) + plain(row[1]) == plain(typed)) found.push_back(row);
  }
  if (found.size() != 1) return std::nullopt;
  const Row& row = found[0];
  const std::string_view provider = row[0] == "aws" ? "AWS" : row[0] == "gcp" ? "Google Cloud" : "Azure";
  return within(row[3], fmt::format("{} {} ({})", provider, row[1], row[2]), row[4], row[5], row[6]);
}

}  // namespace

Grid Grid::of(const std::string& region) {
  for (const auto find : {find_country, find_state, find_cloud_region}) {
    if (std::optional<Grid> grid = find(region)) return *std::move(grid);
  }
  std::vector<std::string> names;
  for (const Row& row : rows_of(kCarbonTable)) names.emplace_back(row[kName]);
  for (const std::string_view table : {kStateTable, kCloudTable}) {
    for (const Row& row : rows_of(table)) names.emplace_back(row[1]);
  }
  fail_usage(
      "--region {} is no country, US state or cloud region; the nearest are: {}. Or give --carbon-intensity "
      "in its place",
      quote(region), fmt::join(nearest_names(region, names), ", "));
}

}  // namespace zubda::meter
