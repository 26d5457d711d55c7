#include "encoders/quantizing/ladder.h"

#include <algorithm>

#include "backend/cpu/instruction_sets.h"
#include "base/error.h"
#include "base/percentile.h"
#include "base/progress.h"
#include "base/units.h"
#include "encoders/graph/graph_file.h"
#include "encoders/quantizing/ladder_memory.h"
#include "encoders/running/latency.h"
#include "engine/runtime.h"
#include "quantize/memory_needs.h"
#include "quantize/report.h"
#include "store/cache_limit.h"
#include "store/output/output_folder.h"
#include "store/safetensors.h"
#include "store/weight_files.h"
#include "zubda/version.h"

namespace zubda::encoders {
namespace {

constexpr size_t kTimedRounds = 5;
constexpr size_t kSensitivityItems = 32;

Model open_original(const Path& path) {
  Model model = Model::open(*open_source(path));
  if (model.quantized()) fail("{} is already quantized; give the original", path.string());
  model.config.require_whole("quantize");
  return model;
}

/// Each round begins with a run that refills the caches.
std::pair<double, double> time_in_turn(Runner& first, Runner& second, std::span<const Item> item) {
  std::vector<double> seconds[2];
  for (size_t round = 0; round < 2 * kTimedRounds; ++round) {
    const std::vector<double> runs = time_runs(round % 2 == 0 ? first : second, item, 4);
    seconds[round % 2].insert(seconds[round % 2].end(), runs.begin() + 1, runs.end());
  }
  return {median(seconds[0]), median(seconds[1])};
}

class Ladder {
 public:
  Ladder(const Path& path, const LadderOptions& options)
      : options_(options),
        model_(open_original(path)),
        output_(options.output.output, OriginalFiles::open_model(path), options.output.force),
        runtime_({.threads = options.output.threads, .ram = options.ram}),
        machine_{*cpu::choose_instruction_set("auto").kernels, runtime_.pool},
        split_(options.data ? Split::of(model_, *options.data, runtime_.pool,
                                        [&](size_t items) { return plan_memory(items); })
                            : Split()) {
    if (!options.data) plan_memory(0);
    if (options.training.from_labels && split_.training.labels.empty())
      fail("--teacher labels needs a classifier, and labels in --data; add them, or leave it out");
    result_ = {{"original", "", model_.graph.stored_bytes()},
               {},
               0,
               model_.judged(),
               split_.calibration.items.size(),
               split_.training.items.size(),
               split_.fingerprint};
    if (options.data)
      result_.original.scores =
          judge_.emplace(model_, split_.check.items, split_.check.labels, machine_).score_original();
  }

  LadderResult run() {
    const auto wanted = [&](Method method) {
      if (options_.method) return options_.method == method;
      // Only calibration can make a rung faster.
      return result_.rungs.empty() || !best().meets_budget ||
             (method == Method::kStatic && best().speedup < 1);
    };
    if (wanted(Method::kDynamic))
      consider({"dynamic", ""}, model_.graph.with_dynamic_rounding(options_.bits));
    if (wanted(Method::kStatic) || wanted(Method::kQat)) {
      const Calibrated calibrated = calibrate(model_, split_.calibration.items, options_.bits, machine_);
      consider({"static", calibrated.choices}, calibrated.rounded);
      if (wanted(Method::kQat))
        can_train_ ? try_training(calibrated) : note("Training is not tried, since it needs more memory");
      if (!options_.method && !best().meets_budget) try_float_layers(calibrated);
    }
    if (best().meets_budget) publish();
    if (std::error_code ignored; cache_) remove_all(cache_->folder(), ignored);
    return result_;
  }

 private:
  const Rung& best() const { return result_.rungs[result_.chosen]; }

  /// Returns the memory for preparing items.
  uint64_t plan_memory(size_t items) {
    const LadderMemory needs(model_, items, machine_);
    const bool must_train = options_.method == Method::kQat;
    require_memory(
        runtime_, std::max(items != 0 ? needs.preparing : 0, must_train ? needs.training : needs.rounding),
        fmt::format("{} with {}", must_train ? "--method qat" : "quantizing", counted(items, "example")),
        must_train ? "use --method static" : "give fewer examples");
    const uint64_t budget = runtime_.ram.capacity();
    can_train_ = needs.training <= budget;
    machine_.held_bytes = (budget - needs.rounding) / 2;
    return budget - std::min(budget, needs.preparing) + runtime_.pool.size() * LadderMemory::kLeastToPrepare;
  }

  /// Lower is better.
  static std::pair<bool, double> rank(const Rung& rung) {
    return {!rung.meets_budget,
            rung.meets_budget || !rung.scores ? -rung.speedup : rung.scores->drop().value};
  }

  void consider(Rung rung, const Graph& graph) {
    rung.bytes = graph_file_bytes(graph);
    if (judge_) rung.scores = judge_->score(graph);
    if (const std::optional<double> budget = options_.budget(); budget && rung.scores)
      rung.meets_budget = rung.scores->drop().value <= *budget + 1e-12;
    Runner ours(graph, machine_.kernels, runtime_.pool, 1, machine_.held_bytes);
    Runner original(model_.graph, machine_.kernels, runtime_.pool, 1, machine_.held_bytes);
    const auto [seconds, original_seconds] = time_in_turn(
        ours, original, model_.made_up_items(1, std::min(kUsualTimedTokens, model_.most_tokens())));
    rung.latency_ms = 1000 * seconds;
    rung.speedup = original_seconds / seconds;
    if (result_.rungs.empty()) result_.original.latency_ms = 1000 * original_seconds;
    note(summarize(rung));
    // A forced method is taken, unless only its start is within the budget, or nearer to it.
    if (result_.rungs.empty() || (options_.method && rung.meets_budget) || rank(rung) < rank(best())) {
      result_.chosen = result_.rungs.size();
      best_graph_ = graph;
    }
    result_.rungs.push_back(std::move(rung));
  }

  void try_training(const Calibrated& calibrated) {
    const File file = File::open_writable(output_.scratch("start"));
    write_graph(calibrated.rounded, file);
    const TrainingOptions& training = options_.training;
    const std::string facts = fmt::format("net {} {} {} {} {}", version(),
                                          SafetensorsFile::open(file.path()).metadata().at(kGraphChecksumKey),
                                          split_.fingerprint, training.steps, training.from_labels);
    cache_ = std::make_unique<WorkCache>(options_.cache.empty() ? usual_cache_root() : options_.cache, facts);
    consider({"qat", fmt::format("{} from the {}", counted(training.steps, "step"),
                                 training.from_labels ? "labels" : "original")},
             train(calibrated, model_.chooses(), split_.training, training, *cache_, machine_));
  }

  void try_float_layers(const Calibrated& calibrated) {
    const std::span<const Item> items = split_.calibration.items;
    const std::vector<size_t> layers = by_sensitivity(
        calibrated, Judge(model_, items.first(std::min(items.size(), kSensitivityItems)), {}, machine_));
    for (size_t count = 1; count < layers.size() && !best().meets_budget; count *= 2) {
      Rung rung = {"mixed", fmt::format("{} of {} layers in float", count, layers.size())};
      for (const size_t layer : std::span(layers).first(count))
        rung.float_layers.push_back(calibrated.rounded.nodes[layer].name);
      consider(std::move(rung), with_float_layers(calibrated, std::span(layers).first(count)));
    }
  }

  void publish() {
    write_side_files(output_, model_.config.folder, report_json(result_, options_));
    const File weights = output_.create(std::string(kIntegerFileName));
    write_graph(best_graph_, weights);
    weights.sync();
    output_.commit();
  }

  const LadderOptions& options_;
  Model model_;
  OutputFolder output_;
  Runtime runtime_;
  Machine machine_;
  bool can_train_ = true;
  Split split_;
  std::optional<Judge> judge_;
  std::unique_ptr<WorkCache> cache_;
  LadderResult result_;
  Graph best_graph_;
};

}  // namespace

LadderResult climb(const Path& model, const LadderOptions& options) {
  if (!options.data && (options.method != Method::kDynamic || options.max_drop))
    fail_usage(
        "give --data, with examples to calibrate and check on; only --method dynamic with no budget needs "
        "none");
  return Ladder(model, options).run();
}

}  // namespace zubda::encoders
