#include "compare/results.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json_field.h"
#include "base/percentile.h"
#include "base/units.h"
#include "compare/statistics.h"

namespace zubda::compare {
namespace {

constexpr double kUsualMaxKld = 0.05;
constexpr double kUsualMaxDrop = 0.01;
constexpr double kDominantShare = 0.5;
constexpr double kNormalMargin = 1.96;

using Rounds = std::vector<std::vector<double>>;

void add_once(std::vector<std::string>& lines, const std::string& line) {
  if (std::ranges::count(lines, line) == 0) lines.push_back(line);
}

/// One round's figures, whichever kind of process gave them.
struct Round {
  Round(const Contender& contender, const Json& json)
      : root(json, "the output of " + quote(contender.name)),
        meter(contender.is_ours() ? root["meter"] : root),
        work(contender.is_ours() ? meter["phases"]["request"] : root),
        inferences(contender.is_ours() ? meter["inferences"].number()
                                       : static_cast<double>(contender.inferences)) {
    const JsonField listed = (contender.is_ours() ? root : root["printed"])["latencies_seconds"];
    for (const JsonField& item : listed.present() ? listed.items() : std::vector<JsonField>()) {
      if (latencies.emplace_back(item.number()) < 0) item.refuse("is negative");
    }
    if (latencies.empty()) latencies = {each("seconds")};
  }
  double each(std::string_view key) const { return work[key].number() / inferences; }

  JsonField root;
  JsonField meter;
  JsonField work;
  double inferences;
  std::vector<double> latencies;
};

Estimate over(const std::vector<Round>& rounds, const auto& figure) {
  Rounds values;
  for (const Round& round : rounds) values.push_back({figure(round)});
  return estimate(values, &mean);
}

/// To first order.
std::optional<Estimate> score(const std::optional<meter::ModelSize>& size, double bits,
                              const Estimate& grams) {
  const std::optional<double> value =
      size ? sustainability_score(size->parameters, bits, grams.value) : std::nullopt;
  return value ? std::optional(grams.times(*value / grams.value)) : std::nullopt;
}

void add_speed(Result& result, const std::vector<Round>& rounds) {
  Rounds latencies;
  for (const Round& round : rounds) {
    latencies.push_back(round.latencies);
    result.peak_rss_bytes =
        std::max<uint64_t>(result.peak_rss_bytes, round.root["peak_rss_bytes"].integer(0, INT64_MAX));
  }
  result.median_seconds = estimate(latencies, [](const std::vector<double>& all) { return median(all); });
  result.p95_seconds =
      estimate(latencies, [](const std::vector<double>& all) { return percentile(all, 0.95); });
  result.inferences_per_s = over(rounds, [&](const Round& round) {
    // Ours are timed without the meter's own reads.
    return result.contender->is_ours()
               ? static_cast<double>(result.contender->batch_size) / mean(round.latencies)
               : 1 / round.each("seconds");
  });
}

void add_energy(Result& result, const std::vector<Round>& rounds, const SiteOptions& options) {
  const Round& last = rounds.back();
  const Site site(options, meter::kTierNames.find(last.meter["tier"].string()).value_or(MachineTier::kCpu));
  result.site = meter::site_json(site);
  result.joules = over(rounds, [](const Round& round) { return round.each("energy_joules"); });
  const auto bound = [&](size_t end) {
    return over(rounds,
                [&](const Round& round) {
                  return round.work["energy_range_joules"].items().at(end).number() / round.inferences;
                })
        .value;
  };
  result.source_range_joules = {bound(0), bound(1)};
  for (const Round& round : rounds) {
    if (result.source != "modelled") result.source = round.work["energy_source"].string();
  }
  const double idle = over(rounds, [](const Round& round) { return round.each("idle_joules"); }).value;
  result.idle_share = idle > 0 ? idle / result.joules.value : 0;
  result.co2_grams = result.joules.times(site.co2_grams(1));
  result.water_litres = result.joules.times(site.water_litres(1));
  if (site.cost(0, 0)) {
    result.cost_per_million = over(rounds, [&](const Round& round) {
      return 1e6 * site.cost(round.each("energy_joules"), round.each("seconds")).value_or(0);
    });
  }
  std::optional<meter::ModelSize> size = result.contender->size;
  if (result.contender->is_ours())
    size = {last.meter["parameters"].number(), last.meter["bits_per_weight"].number()};
  result.ess = score(size, size ? size->bits : 0, result.co2_grams);
  result.ess_without_bits = score(size, 32, result.co2_grams);
}

void add_quality(Result& result, const Plan& plan, const Findings& found, const std::vector<Round>& rounds) {
  const Round& last = rounds.back();
  const Contender& contender = *result.contender;
  if (!contender.is_ours()) {
    const JsonField printed = last.root["printed"];
    result.quality =
        printed["quality"].present()
            ? over(rounds, [](const Round& round) { return round.root["printed"]["quality"].number(); }).value
            : contender.quality;
    result.bytes =
        printed["size_bytes"].present() ? printed["size_bytes"].integer(0, INT64_MAX) : contender.bytes;
    result.within_limit = !plan.min_quality || result.quality >= plan.min_quality;
    return;
  }
  const JsonField report(found.quality, "eval's output");
  const auto with_error = [&](const std::string& key) {
    return Estimate{report[key].number(), kNormalMargin * report[key + "_error"].number_or(0)};
  };
  result.bytes = last.root["weight_bytes"].integer(0, INT64_MAX);
  if (contender.is_encoder) {
    const double drop = report["drop"].number();
    const std::vector<JsonField> ends = report["drop_interval"].items();
    result.drop = {drop, std::max(drop - ends.at(0).number(), ends.at(1).number() - drop)};
    result.quality = report["accuracy"].number_or(1 - drop);
    result.within_limit = drop <= plan.max_drop.value_or(kUsualMaxDrop) + 1e-12;
    return;
  }
  result.kld = with_error("kld");
  result.perplexity_rise = with_error("perplexity_rise");
  result.perplexity = report["perplexity"].number();
  result.within_limit = result.kld->value <= plan.max_kld.value_or(plan.max_drop ? HUGE_VAL : kUsualMaxKld) &&
                        result.perplexity_rise->value <= plan.max_drop.value_or(HUGE_VAL);
}

std::string limit_text(const Plan& plan, const Contender& contender) {
  if (contender.is_encoder)
    return fmt::format("within a drop of {:g}%", 100 * plan.max_drop.value_or(kUsualMaxDrop));
  if (!contender.is_ours())
    return plan.min_quality ? fmt::format("with a quality of at least {:g}", *plan.min_quality)
                            : "with no limit on quality";
  const std::string kld = fmt::format("a KL divergence of {:g}", plan.max_kld.value_or(kUsualMaxKld));
  if (!plan.max_drop) return "within " + kld;
  return fmt::format("within {}a rise in perplexity of {:g}%", plan.max_kld ? kld + " and " : "",
                     100 * *plan.max_drop);
}

/// By money where the machine has a price, and otherwise by energy.
void judge(Comparison::Group& group, const std::vector<Result>& results, const Plan& plan,
           const SiteOptions& site) {
  const bool by_money = site.hourly_price.has_value();
  const auto price = [&](size_t number) {
    return by_money ? results[number].cost_per_million.value_or(Estimate()) : results[number].joules;
  };
  std::vector<size_t> allowed = group.members;
  std::erase_if(allowed, [&](size_t number) { return !results[number].within_limit; });
  std::ranges::stable_sort(allowed, {}, [&](size_t number) { return price(number).value; });
  const std::string limit = limit_text(plan, *results[group.members[0]].contender);
  if (allowed.empty()) {
    group.verdict = fmt::format("For {}, there is no choice {}.", group.name, limit);
    return;
  }
  const Result& best = results[group.cheapest.emplace(allowed[0])];
  group.verdict = fmt::format(
      "For {}, the cheapest {} is \"{}\": {} for each inference ({}){}.", group.name, limit,
      best.contender->name, meter::with_prefix(best.joules.value, "J"), best.source,
      by_money ? fmt::format(", and {} for a million", meter::money(price(allowed[0]).value, site.currency))
               : "");
  if (allowed.size() > 1 && (!best.joules.margin || price(allowed[1]).low() <= price(allowed[0]).high()))
    group.verdict +=
        fmt::format(" More rounds are needed to tell it from \"{}\".", results[allowed[1]].contender->name);
}

std::vector<std::string> method_of(const Plan& plan, const std::vector<Result>& results) {
  std::vector<std::string> lines = {fmt::format(
      "{} in alternation. After ± is the 95% interval; energy, CO2 and water are for one inference.",
      counted(plan.rounds, "round"))};
  for (const Result& result : results) {
    if (!result.error.empty()) continue;
    if (result.contender->is_encoder) {
      add_once(lines,
               fmt::format("A classifier's inference is one picture, or a text of {}, without decoding or "
                           "tokenizing. Its quality is its accuracy on {}, or without labels, its agreement "
                           "with its group's first model or reference.",
                           counted(plan.prompt_tokens, "token"), plan.data.value_or("").filename().string()));
    } else if (result.contender->is_ours()) {
      add_once(lines,
               fmt::format("In Zubda an inference reads {} and writes {}; loading and warm-up are left out.",
                           counted(plan.prompt_tokens, "token"), plan.new_tokens));
      add_once(lines, "KL divergence is from each group's first model or reference, on " +
                          (plan.text ? fmt::format("{} of {} tokens of {}.", counted(plan.chunks, "chunk"),
                                                   plan.context, plan.text->filename().string())
                                     : fmt::format(
                                           "{} tokens of a built-in passage; give --text for a sound figure.",
                                           plan.chunks * plan.context)));
    } else {
      add_once(lines,
               "An outside command's energy and throughput include its start-up, and its quality is its own "
               "figure.");
    }
    if (result.source == "modelled")
      add_once(lines,
               "Modelled energy comes from CPU time, not from a sensor, and may be out by a factor of two, "
               "which the intervals leave out.");
    const Json site = result.site;
    const JsonField field(site, "");
    add_once(
        lines,
        fmt::format("PUE {:g}; {:g} g CO2e/kWh ({}); {:g} L/kWh ({}).", field["pue"].number(),
                    field["carbon_intensity_g_per_kwh"].number(), field["carbon_intensity_origin"].string(),
                    field["water_intensity_l_per_kwh"].number(), field["water_intensity_origin"].string()));
  }
  return lines;
}

}  // namespace

Comparison::Comparison(const Plan& plan, std::span<const Findings> findings, const SiteOptions& site)
    : currency(site.currency) {
  std::vector<std::string> order;
  for (size_t number = 0; number < findings.size(); ++number) {
    const Contender& contender = plan.contenders[number];
    add_once(order, contender.group);
    Result& result = results.emplace_back(Result{&contender, findings[number].error});
    try {
      std::vector<Round> rounds;
      for (const Json& json : findings[number].rounds) rounds.emplace_back(contender, json);
      if (result.error.empty()) {
        add_speed(result, rounds);
        add_energy(result, rounds, site);
        add_quality(result, plan, findings[number], rounds);
        for (const JsonField& flag : rounds.back().work["flags"].items())
          add_once(warnings, flag["text"].string() + ".");
      }
    } catch (const Error& error) {
      result = {&contender, error.what()};
    }
    if (!result.error.empty())
      warnings.push_back(fmt::format("\"{}\" failed: {}", contender.name, result.error));
    if (result.idle_share > kDominantShare) {
      warnings.push_back(
          fmt::format("Idle power is {:.0f}% of the energy of \"{}\"; a larger batch or a smaller machine "
                      "would use less.",
                      100 * result.idle_share, contender.name));
    }
  }
  std::ranges::stable_sort(results, {}, [&](const Result& result) {
    return std::tuple(std::ranges::find(order, result.contender->group), !result.error.empty(),
                      result.joules.value);
  });
  for (size_t number = 0; number < results.size(); ++number) {
    if (!results[number].error.empty()) continue;
    const std::string& name = results[number].contender->group;
    if (groups.empty() || groups.back().name != name) groups.push_back({name, {}, {}, {}});
    groups.back().members.push_back(number);
  }
  for (Group& group : groups) judge(group, results, plan, site);
  method = method_of(plan, results);
  if (groups.size() > 1 && std::ranges::any_of(plan.contenders, &Contender::is_ours))
    method.emplace_back(
        "Quality can be compared only within a group. Models whose tokenizers or labels differ are in "
        "different groups.");
}

}  // namespace zubda::compare
