#pragma once

#include <map>

#include "base/json.h"
#include "meter/pages/page.h"

namespace zubda::meter {

/// Sums over runs.
struct Totals {
  Totals& operator+=(const Totals& more);

  uint64_t runs = 0;
  Footprint footprint;
  double low_joules = 0;
  double high_joules = 0;
  double modelled_joules = 0;
  double inferences = 0;
  double tokens = 0;

  std::map<std::string, double> costs;  ///< By currency, which is empty where it was not stated.
  /// The runs that lack a figure, by its column.
  std::map<std::string, uint64_t> lacking;
};

/// The runs of the meter's CSV logs.
struct History {
  /// A row that is no run, such as one of totals, is left out with a note. A figure that cannot be read is an
  /// error.
  void add_log(const Path& file);

  Totals all;
  std::map<std::string, Totals> by_command;
  std::map<std::string, Totals> by_day;  ///< 2026-01-31, or empty where the date is written otherwise.
  std::vector<double> joules;            ///< By run.
  std::map<std::string, uint64_t> carbon_origins;

 private:
  std::map<std::string, std::string> spellings_;  ///< The first of each currency, by its lower case.
};

Json history_json(const History& history);
Page history_page(const History& history, const std::string& files);

}  // namespace zubda::meter
