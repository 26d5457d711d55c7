#include "base/error.h"
#include "base/units.h"
#include "encoders/quantizing/ladder.h"
#include "zubda/version.h"

namespace zubda::encoders {
namespace {

std::vector<std::string> warnings_of(const LadderResult& result, const LadderOptions& options) {
  const Rung& chosen = result.rungs[result.chosen];
  std::vector<std::string> warnings;
  if (!chosen.scores) warnings.emplace_back("Quality was not measured; give --data to check it.");
  if (chosen.scores && !is_decided(chosen, options)) {
    warnings.push_back(fmt::format(
        "The data are too few to decide: on {}, the drop of {} may lie on either side of the budget.",
        counted(chosen.scores->count(), "item"), chosen.scores->drop().text()));
  }
  for (const auto& [format, scores] : result.exports) {
    if (scores.drop().value > options.budget().value_or(1) + 1e-12)
      warnings.push_back(fmt::format(
          "With export --{}, the drop is beyond the budget; lower --max-drop to leave it room.", format));
  }
  if (chosen.speedup < 1)
    warnings.push_back(
        fmt::format("This model is smaller, but slower here: it runs at {:.2f} times the original's speed.",
                    chosen.speedup));
  return warnings;
}

Json::Object rung_json(const Rung& rung, const LadderOptions& options) {
  Json::Object entry = {{"method", rung.method},
                        {"details", rung.details},
                        {"bits", rung.bits},
                        {"meets_budget", rung.meets_budget},
                        {"decided", is_decided(rung, options)},
                        {"weight_bytes", rung.bytes},
                        {"latency_ms", rung.latency_ms},
                        {"speedup", rung.speedup},
                        {"float_layers", Json::Array(rung.float_layers.begin(), rung.float_layers.end())}};
  if (rung.scores) rung.scores->describe(entry);
  return entry;
}

Json original_json(const Rung& original) {
  const std::optional<Interval> accuracy = original.scores ? original.scores->accuracy() : std::nullopt;
  return Json::Object{{"weight_bytes", original.bytes},
                      {"latency_ms", original.latency_ms},
                      {"accuracy", accuracy ? Json(accuracy->value) : Json()}};
}

}  // namespace

bool is_decided(const Rung& rung, const LadderOptions& options) {
  const std::optional<double> budget = options.budget();
  return !budget || !rung.scores || rung.scores->drop().high <= *budget || rung.scores->drop().low > *budget;
}

Json report_json(const LadderResult& result, const LadderOptions& options) {
  Json::Object report = rung_json(result.rungs[result.chosen], options);
  Json::Array candidates;
  for (const Rung& rung : result.rungs) candidates.emplace_back(rung_json(rung, options));
  Json::Object exports;
  for (const auto& [format, scores] : result.exports) {
    Json::Object entry;
    scores.describe(entry);
    exports.emplace_back(format, std::move(entry));
  }
  const std::vector<std::string> warnings = warnings_of(result, options);
  const std::optional<double> budget = options.budget();
  report.insert(
      report.end(),
      {{"original", original_json(result.original)},
       {"candidates", std::move(candidates)},
       {"exports", std::move(exports)},
       {"warnings", Json::Array(warnings.begin(), warnings.end())},
       {"settings", Json::Object{{"max_drop_share", or_null(budget)},
                                 {"method", options.method ? Json(kMethodNames.of(*options.method)) : Json()},
                                 {"bits", result.rungs[result.chosen].bits},
                                 {"steps", options.training.steps},
                                 {"teacher", options.training.from_labels ? "labels" : "original"},
                                 {"calibration_items", result.calibration_items},
                                 {"training_items", result.training_items},
                                 {"data_fingerprint", fmt::format("{:016x}", result.data_fingerprint)},
                                 {"zubda_version", std::string(version())}}}});
  return report;
}

std::string report_text(const LadderResult& result, const LadderOptions& options) {
  constexpr std::string_view kRow = "{:<2}{:<9}{:>9}{:>9}{:>7}{:>10}{:>31}{:>29}  {:<8}{}\n";
  std::string text = fmt::format(kRow, "", "method", "size", "ms", "speed", "accuracy",
                                 agreement_word(result.judged), "drop", "budget", "");
  const auto add_row = [&](const Rung& rung) {
    const bool compared = rung.scores && &rung != &result.original;
    const std::optional<Interval> accuracy = rung.scores ? rung.scores->accuracy() : std::nullopt;
    const std::string verdict =
        fmt::format("{}{}", rung.meets_budget ? "met" : "missed", is_decided(rung, options) ? "" : "?");
    text += fmt::format(kRow, &rung == &result.rungs[result.chosen] ? "*" : "", rung.method,
                        format_bytes(rung.bytes), fmt::format("{:.2f}", rung.latency_ms),
                        fmt::format("{:.2f}x", rung.speedup),
                        accuracy ? fmt::format("{:.2f}%", 100 * accuracy->value) : "-",
                        compared ? rung.scores->agreement().value_or(Interval{}).text() : "-",
                        compared ? rung.scores->drop().text() : "-",
                        compared && options.budget() ? verdict : "-", rung.details);
  };
  add_row(result.original);
  for (const Rung& rung : result.rungs) add_row(rung);
  for (const auto& [format, scores] : result.exports) {
    const std::optional<Interval> accuracy = scores.accuracy();
    text += fmt::format("With export --{}, whose runtime rounds in other places: {}{} {}, drop {}.\n", format,
                        accuracy ? fmt::format("accuracy {:.2f}%, ", 100 * accuracy->value) : "",
                        agreement_word(result.judged), scores.agreement().value_or(Interval{}).text(),
                        scores.drop().text());
  }
  if (const std::optional<Scores>& scores = result.original.scores) {
    text += fmt::format(
        "Checked on {} that calibration ({}) and training ({}) did not see, with paired 95% intervals. The "
        "drop is of {}.\n",
        counted(scores->count(), "item"), result.calibration_items, result.training_items,
        scores->accuracy() ? "accuracy" : agreement_word(result.judged));
  }
  for (const std::string& warning : warnings_of(result, options)) text += warning + "\n";
  return text;
}

std::string summarize(const Rung& rung) {
  return fmt::format("{}{}: {}, {:.2f} ms{}", rung.method, rung.bits == 7 ? " in 7 bits" : "",
                     format_bytes(rung.bytes), rung.latency_ms,
                     rung.scores ? ", a drop of " + rung.scores->drop().text() : "");
}

}  // namespace zubda::encoders
