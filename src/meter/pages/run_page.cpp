#include "meter/pages/run_page.h"

#include <fmt/chrono.h>

#include "base/units.h"
#include "meter/settings.h"
#include "zubda/version.h"

namespace zubda::meter {
namespace {

constexpr double kMonthSeconds = 730 * 3600;

/// Energy, and the time for which the machine is paid.
struct Spending {
  Spending operator*(double factor) const { return {joules * factor, seconds * factor}; }

  double joules;
  double seconds;
};

std::vector<std::string> row_of(const std::string& name, Spending spent, const Site& site) {
  const std::optional<double> cost = site.cost(spent.joules, spent.seconds);
  return Footprint{spent.joules, site.co2_grams(spent.joules), site.water_litres(spent.joules)}.row(
      name, cost ? money(*cost, site.currency) : "no price");
}

void add_month(Section& section, const Run& run, const Site& site, double requests) {
  const Usage& usage = run.usage;
  const Usage& working = run.serving ? *run.serving : usage;
  const double rate = kMonthSeconds / std::max(usage.seconds, 1e-9);
  if (!run.monthly_requests || requests == 0) {
    section.table.push_back(row_of(
        run.work.inferences ? fmt::format("A month at this rate, {} requests", in_decimals(requests * rate))
                            : "A month at this rate",
        Spending{usage.joules(), usage.charged_seconds()} * rate, site));
    section.paragraphs.push_back(fmt::format(
        "The month is this run repeated for 730 hours{}.",
        run.monthly_requests ? ", since there was no request from which to work out the stated load" : ""));
    return;
  }
  const double repeats = static_cast<double>(*run.monthly_requests) / requests;
  Spending month =
      run.serving ? Spending{usage.idle_joules() * rate + working.active_joules() * repeats, kMonthSeconds}
                  : Spending{usage.joules(), usage.charged_seconds()} * repeats;
  if (run.is_service) month.seconds = std::max(month.seconds, kMonthSeconds);
  section.table.push_back(row_of("A month of " + counted(*run.monthly_requests, "request"), month, site));
  section.paragraphs.emplace_back(
      run.serving ? "The month has the server waiting for 730 hours, and adds what each request took beyond "
                    "that. A single request's figures leave out loading and waiting."
      : run.is_service ? "The month pays for the machine for at least 730 hours, and has the energy of "
                         "requests like these."
      : run.work.inferences
          ? "The month has requests like these, and no time in between."
          : "The whole run counts as one request, and the month has no time between requests.");
  if (const double hours = working.charged_seconds() * repeats / 3600; hours * 3600 > kMonthSeconds)
    section.paragraphs.push_back(
        fmt::format("At this run's pace, those requests take {} hours, so one machine is not enough.",
                    in_decimals(hours)));
}

Section figures_of(const Run& run, const Site& site) {
  const Usage& working = run.serving ? *run.serving : run.usage;
  const Spending spent = {working.joules(), working.charged_seconds()};
  const auto requests = static_cast<double>(run.work.inferences.value_or(1));
  Section section = {"What it used and cost", {Footprint::headings("")}, true};
  section.table.push_back(row_of("The whole run", {run.usage.joules(), run.usage.charged_seconds()}, site));
  if (run.work.inferences > 0U) section.table.push_back(row_of("A request", spent * (1 / requests), site));
  if (const uint64_t tokens = run.work.tokens.value_or(0); tokens != 0)
    section.table.push_back(row_of("1,000 tokens", spent * (1000 / static_cast<double>(tokens)), site));
  add_month(section, run, site, requests);
  section.paragraphs.push_back(
      fmt::format("The energy is the computer's own. CO2e and the cost of electricity add {:.0f}% for the "
                  "building around it.{}{}",
                  100 * (site.pue - 1),
                  site.hourly_price ? fmt::format(" The machine itself costs {} for 730 hours.",
                                                  money(*site.hourly_price * 730, site.currency))
                                    : "",
                  run.serving ? " Tokens are those of prompts and answers together." : ""));
  return section;
}

Section certainty_of(const Usage& usage) {
  Section section = {"What was measured, and what modelled",
                     {{"Part", "How", "Energy", "Range", "What it covers"}}};
  for (const Energy& part : usage.parts) {
    const std::string range = part.high_joules > part.low_joules
                                  ? fmt::format("{} to {}", with_prefix(part.low_joules / 3600, "Wh"),
                                                with_prefix(part.high_joules / 3600, "Wh"))
                                  : "as the sensor gives it";
    section.table.push_back({part.part, part.source == EnergySource::kModelled ? "modelled" : "measured",
                             with_prefix(part.joules / 3600, "Wh"), range, part.scope});
  }
  if (const double joules = usage.joules();
      usage.total(&Energy::high_joules) > usage.total(&Energy::low_joules) && joules > 0) {
    section.paragraphs.push_back(
        fmt::format("So the true energy may be from {:.2g} to {:.2g} times the figures above, and with it "
                    "the carbon, the water and the cost of electricity.",
                    usage.total(&Energy::low_joules) / joules, usage.total(&Energy::high_joules) / joules));
  }
  section.paragraphs.emplace_back(
      "Carbon and water are never measured: they are the energy times the grid's yearly averages. Making the "
      "hardware is left out.");
  for (const MeterFlag& flag : usage.flags) section.paragraphs.push_back(flag.text + ".");
  return section;
}

Section sources_of(const Usage& usage, const Site& site, const std::string& started) {
  Section section = {"Constants and their sources", {{"Constant", "Value", "Source"}}};
  auto& table = section.table;
  table.push_back(
      {"The grid's carbon", fmt::format("{:g} g CO2e/kWh", site.carbon_intensity), site.carbon_origin});
  table.push_back({"The grid's water", fmt::format("{:g} L/kWh", site.water_intensity), site.water_origin});
  const std::string usual = fmt::format("ML-EcoLyzer, for the tier {}", kTierNames.of(site.tier));
  table.push_back({"The building's overhead (PUE)", fmt::format("{:g}", site.pue),
                   site.pue == Site({}, site.tier).pue ? usual : "given"});
  table.push_back({"Overheads of water",
                   fmt::format("{:g} and {:g}", site.cooling_overhead, site.infrastructure_overhead), usual});
  if (std::ranges::count(usage.parts, EnergySource::kModelled, &Energy::source) != 0)
    table.push_back({"A virtual CPU, idle and busy",
                     fmt::format("{:g} W and {:g} W", usage.watts.idle, usage.watts.full),
                     usage.watts.origin});
  if (site.price) table.push_back({"Electricity", money(*site.price, site.currency) + " a kWh", "given"});
  if (site.hourly_price)
    table.push_back({"The machine", money(*site.hourly_price, site.currency) + " an hour", "given"});
  section.paragraphs.push_back(fmt::format("Metered by Zubda {}, from {}.", version(), started));
  return section;
}

}  // namespace

std::string time_stamp() { return fmt::format("{:%Y-%m-%dT%H:%M:%S}Z", fmt::gmtime(std::time(nullptr))); }

Page run_page(const Run& run, const Site& site) {
  std::string work;
  if (run.work.inferences) work += ", " + counted(*run.work.inferences, "request");
  if (run.work.tokens) work += ", " + counted(*run.work.tokens, "token");
  if (run.exit_status != 0) work += fmt::format(". It failed, with exit status {}", run.exit_status);
  const std::string grid = site.carbon_origin == "given"
                               ? fmt::format("{:g} g CO2e/kWh, as given", site.carbon_intensity)
                               : site.region;
  const Section opening = {
      .heading = "",
      .paragraphs = {
          "What ran: " + run.subject,
          fmt::format("{}{}. The grid: {}. The energy is {}.", format_duration(run.usage.seconds), work, grid,
                      run.usage.source() == EnergySource::kModelled ? "modelled, and not read from a sensor"
                                                                    : "measured")}};
  return {"Energy, cost and carbon",
          {opening,
           figures_of(run, site),
           {.heading = run.power.title, .chart = run.power},
           certainty_of(run.usage),
           sources_of(run.usage, site, run.started)}};
}

}  // namespace zubda::meter
