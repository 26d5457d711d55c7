#include "compare/reports.h"

#include <algorithm>
#include <cmath>

#include "base/csv.h"
#include "base/error.h"
#include "base/units.h"

namespace zubda::compare {
namespace {

using meter::with_prefix;

Json::Object row_of(const Comparison& comparison, size_t number) {
  const Result& result = comparison.results[number];
  const bool ran = result.error.empty();
  Json::Object row = {{"name", result.contender->name},
                      {"group", result.contender->group},
                      {"error", ran ? Json() : result.error}};
  const auto add = [&](const std::string& key, const Json& value) {
    row.emplace_back(key, ran ? value : Json());
  };
  const auto add_estimate = [&](const std::string& key, const std::optional<Estimate>& figure) {
    add(key, figure ? Json(figure->value) : Json());
    add(key + "_margin", figure ? or_null(figure->margin) : Json());
  };
  add("size_bytes", or_null(result.bytes));
  add("peak_rss_bytes", result.peak_rss_bytes);
  add_estimate("latency_median_seconds", result.median_seconds);
  add_estimate("latency_p95_seconds", result.p95_seconds);
  add_estimate("inferences_per_s", result.inferences_per_s);
  add_estimate("kld", result.kld);
  add_estimate("perplexity_rise", result.perplexity_rise);
  add("perplexity", or_null(result.perplexity));
  add_estimate("drop", result.drop);
  add("quality", or_null(result.quality));
  add("within_limit", result.within_limit);
  add("cheapest", std::ranges::count(comparison.groups, number, &Comparison::Group::cheapest) != 0);
  add_estimate("energy_joules", result.joules);
  add("energy_source", result.source);
  add("energy_low_joules", result.source_range_joules.first);
  add("energy_high_joules", result.source_range_joules.second);
  add("idle_share", result.idle_share);
  add_estimate("co2_grams", result.co2_grams);
  add_estimate("water_litres", result.water_litres);
  add_estimate("cost_per_million_inferences", result.cost_per_million);
  add_estimate("ess", result.ess);
  add_estimate("ess_without_bits", result.ess_without_bits);
  for (const auto& [key, value] : ran ? result.site : meter::site_json(Site({}, MachineTier::kCpu)))
    add(key, value);
  return row;
}

size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::vector<std::vector<std::string>> table_of(const Comparison& comparison, bool with_intervals) {
  const bool priced = std::ranges::any_of(
      comparison.results, [](const Result& result) { return result.cost_per_million.has_value(); });
  std::vector<std::vector<std::string>> rows = {{"Name", "Size", "Memory", "Median", "95th", "Per second",
                                                 "Quality", "Energy", "Source", "CO2e", "Water", "ESS",
                                                 "ESS, no bits"}};
  if (priced)
    rows[0].push_back("Cost of a million" +
                      (comparison.currency ? ", " + printable(*comparison.currency) : ""));
  const auto cell = [](const std::optional<Estimate>& figure, std::string_view unit,
                       bool interval) -> std::string {
    if (!figure) return "-";
    const std::string text =
        unit.empty() ? fmt::format("{:.3g}", figure->value) : with_prefix(figure->value, unit);
    return interval && figure->margin && figure->value > 0
               ? fmt::format("{} ±{:.0f}%", text, std::ceil(100 * *figure->margin / figure->value))
               : text;
  };
  for (const Result& result : comparison.results) {
    std::vector<std::string>& row = rows.emplace_back(1, printable(result.contender->name));
    if (result.error.empty()) {
      const std::string own = result.quality ? fmt::format("{:.4g}", *result.quality) : "-";
      row.insert(row.end(),
                 {result.bytes ? format_bytes(*result.bytes) : "-", format_bytes(result.peak_rss_bytes),
                  cell(result.median_seconds, "s", true), cell(result.p95_seconds, "s", with_intervals),
                  cell(result.inferences_per_s, "", with_intervals),
                  result.kld ? "KL " + cell(result.kld, "", with_intervals) : own,
                  cell(result.joules, "J", true), result.source, cell(result.co2_grams, "g", with_intervals),
                  cell(result.water_litres, "L", with_intervals), cell(result.ess, "", with_intervals),
                  cell(result.ess_without_bits, "", with_intervals),
                  cell(result.cost_per_million, "", with_intervals)});
    } else {
      row.emplace_back("failed");
    }
    row.resize(rows[0].size());
  }
  return rows;
}

std::string text_report(const Comparison& comparison) {
  const std::vector<std::vector<std::string>> rows = table_of(comparison, false);
  std::vector<size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], width_of(row[column]));
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - width_of(row[column]), ' ');
      text += column == 0 ? row[column] + gap : "  " + gap + row[column];
    }
    text += '\n';
  }
  text += '\n';
  for (const Comparison::Group& group : comparison.groups) text += printable(group.verdict) + '\n';
  for (const std::string& warning : comparison.warnings) text += "Warning: " + printable(warning) + '\n';
  text += '\n';
  for (const std::string& line : comparison.method) text += printable(line) + '\n';
  return text;
}

Json json_report(const Comparison& comparison) {
  Json::Array results;
  for (size_t number = 0; number < comparison.results.size(); ++number)
    results.emplace_back(row_of(comparison, number));
  Json::Array groups;
  for (const Comparison::Group& group : comparison.groups) {
    groups.emplace_back(Json::Object{
        {"name", group.name},
        {"cheapest", group.cheapest ? Json(comparison.results[*group.cheapest].contender->name) : Json()},
        {"verdict", group.verdict}});
  }
  return Json::Object{{"results", results},
                      {"groups", groups},
                      {"warnings", Json::Array(comparison.warnings.begin(), comparison.warnings.end())},
                      {"method", Json::Array(comparison.method.begin(), comparison.method.end())}};
}

std::string csv_report(const Comparison& comparison) {
  std::vector<Json::Object> rows;
  for (size_t number = 0; number < comparison.results.size(); ++number)
    rows.push_back(row_of(comparison, number));
  return to_csv(rows);
}

}  // namespace zubda::compare
