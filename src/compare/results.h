#pragma once

#include "compare/runner.h"

namespace zubda::compare {

/// With its 95% interval, unless there was only one round.
struct Estimate {
  double value = 0;
  std::optional<double> margin = {};

  Estimate times(double factor) const {
    return {value * factor, margin ? std::optional(*margin * factor) : std::nullopt};
  }
  double low() const { return std::max(0.0, value - margin.value_or(0)); }
  double high() const { return value + margin.value_or(0); }
};

/// One contender's figures. Those of energy are for one inference.
struct Result {
  const Contender* contender;
  std::string error = {};

  std::optional<uint64_t> bytes = {};
  uint64_t peak_rss_bytes = 0;
  Estimate median_seconds = {};
  Estimate p95_seconds = {};
  Estimate inferences_per_s = {};

  std::optional<Estimate> kld = {};
  std::optional<Estimate> perplexity_rise = {};
  std::optional<double> perplexity = {};
  std::optional<Estimate> drop = {};  ///< A classifier's.
  /// An outside command's own; or a classifier's accuracy, or else its agreement with the reference.
  std::optional<double> quality = {};
  bool within_limit = false;

  Estimate joules = {};
  std::pair<double, double> source_range_joules = {};  ///< What the model or the sensors' gaps leave open.
  std::string source = {};
  double idle_share = 0;
  Estimate co2_grams = {};
  Estimate water_litres = {};
  std::optional<Estimate> cost_per_million = {};
  std::optional<Estimate> ess = {};
  std::optional<Estimate> ess_without_bits = {};
  Json::Object site = {};
};

struct Comparison {
  Comparison(const Plan& plan, std::span<const Findings> findings, const SiteOptions& site);

  struct Group {
    std::string name;
    std::vector<size_t> members;  ///< Those that did not fail, the fewest joules first.
    std::optional<size_t> cheapest;
    std::string verdict;
  };

  std::vector<Result> results;  ///< Group by group, the fewest joules first.
  std::vector<Group> groups;
  std::vector<std::string> warnings;
  std::vector<std::string> method;  ///< Sentences.
  std::optional<std::string> currency;
};

}  // namespace zubda::compare
