#include "encoders/quantizing/ladder.h"

#include <algorithm>

#include "backend/cpu/instruction_sets.h"
#include "base/error.h"
#include "base/percentile.h"
#include "base/progress.h"
#include "base/units.h"
#include "encoders/exporting/lowering.h"
#include "encoders/graph/graph_file.h"
#include "encoders/onnx/file.h"
#include "encoders/quantizing/ladder_memory.h"
#include "encoders/running/latency.h"
#include "engine/runtime.h"
#include "quantize/memory_needs.h"
#include "quantize/report.h"
#include "store/cache_limit.h"
#include "store/output/output_folder.h"
#include "store/safetensors.h"
#include "store/support_files.h"
#include "store/weight_files.h"
#include "zubda/version.h"

namespace zubda::encoders {
namespace {

constexpr size_t kTimedRounds = 5;
constexpr size_t kSensitivityItems = 32;

Model open_original(const Path& path, const Description& description) {
  Model model = Model::open(*open_source(path), description);
  if (model.quantized()) fail("{} is already quantized; give the original", path.string());
  model.config.require_whole("quantize");
  return model;
}

/// What the output must not replace.
OriginalFiles weight_files_of(const Path& path) {
  const std::optional<Path> file = onnx::find_file(path);
  if (!file) return OriginalFiles::open_model(path);
  return OriginalFiles::of(
      model_folder(*file),
      {{{file->filename(), FileRole::kTensors, file_size(*file), 0, true, ""}, {}, *file}});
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
        model_(open_original(path, options.description)),
        output_(options.output.output, weight_files_of(path), options.output.force),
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
    const int bits = options_.bits.value_or(8);
    // Seven bits are worth their loss only where they are faster.
    const cpu::EncoderKernels& kernels = machine_.kernels.encoders;
    if (!options_.bits && !options_.method &&
        kernels.for_run(cpu::kLongRun).multiply != kernels.for_run(1).multiply)
      try_rounding(7);
    if (result_.rungs.empty() || !best().meets_budget || best().speedup < 1 ||
        (model_.graph.takes_images() && best().method != "static"))
      try_rounding(bits);
    if (options_.method ? options_.method == Method::kQat : !best().meets_budget)
      can_train_ ? try_training(*calibrated_, bits)
                 : note("Training is not tried, since it needs more memory");
    if (!options_.method && !best().meets_budget) try_float_layers(*calibrated_, bits);
    if (best().meets_budget) {
      judge_exports();
      publish();
    }
    if (std::error_code ignored; cache_) remove_all(cache_->folder(), ignored);
    return result_;
  }

 private:
  const Rung& best() const { return result_.rungs[result_.chosen]; }

  void try_rounding(int bits) {
    if (options_.method.value_or(Method::kDynamic) == Method::kDynamic)
      consider({.method = "dynamic", .details = "", .bits = bits}, model_.graph.with_dynamic_rounding(bits));
    // Convolutions are faster with fixed ranges, and other runtimes need them.
    if (options_.method ? options_.method == Method::kDynamic
                        : best().meets_budget && best().speedup >= 1 && !model_.graph.takes_images())
      return;
    calibrated_.reset();
    calibrated_ = std::make_unique<Calibrated>(calibrate(model_, split_.calibration.items, bits, machine_));
    consider({.method = "static", .details = calibrated_->choices, .bits = bits}, calibrated_->rounded);
  }

  void judge_exports() {
    if (!judge_) return;
    result_.exports.emplace("onnx", judge_->score(as_exported(best_graph_, ExportTarget::kAvx2)));
    if (model_.graph.takes_images() && best().method != "dynamic")
      result_.exports.emplace("tflite", judge_->score(as_exported(best_graph_, ExportTarget::kTflite)));
  }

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

  /// Lower is better. For pictures, only fixed ranges give fast exports.
  std::tuple<bool, bool, double> rank(const Rung& rung) const {
    return {!rung.meets_budget, rung.meets_budget && model_.graph.takes_images() && rung.method == "dynamic",
            rung.meets_budget || !rung.scores ? -rung.speedup : rung.scores->drop().value};
  }

  void consider(Rung rung, const Graph& graph) {
    rung.bytes = graph_file_bytes(graph);
    if (rung.bits == 7) rung.details = rung.details.empty() ? "7 bits" : "7 bits, " + rung.details;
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

  /// Training's best model so far lies in the cache, as a folder that can be run.
  Path train_and_keep_best(const Calibrated& calibrated) {
    const Judge judge(model_, split_.calibration.items, {}, machine_);
    const Path folder = cache_->folder() / "best";
    Path kept = folder / kIntegerFileName;
    double nearest = exists(kept) ? judge.score(read_graph(kept)).distance() : HUGE_VAL;
    create_directories(folder / kPoolingFolder);
    for (const auto& [name, text] : side_files()) write_file(folder / name, text, IfExists::kReplace);
    try {
      train(calibrated, model_.chooses(), split_.training, options_.training, *cache_, machine_,
            [&](const Graph& graph) {
              // What learns from labels is meant to leave the original, so there the latest counts.
              const double distance =
                  options_.training.from_labels ? -HUGE_VAL : judge.score(graph).distance();
              if (distance > nearest) return;
              AtomicFile file(kept, IfExists::kReplace);
              write_graph(graph, file.file());
              file.commit();
              nearest = distance;
            });
    } catch (const Interrupted&) {
      if (exists(kept)) note("The best model so far is in {}", printable(folder.string()));
      throw;
    }
    return kept;
  }

  void try_training(const Calibrated& calibrated, int bits) {
    if (const std::optional<Scores>& scores = best().scores; scores && !is_decided(best(), options_))
      note(
          "The {} for checking are too few to decide the budget: the drop is {} now. Training goes on, but "
          "more data would help more",
          counted(scores->count(), "example"), scores->drop().text());
    const File file = File::open_writable(output_.scratch("start"));
    write_graph(calibrated.rounded, file);
    const TrainingOptions& training = options_.training;
    const std::string facts = fmt::format("net {} {} {} {} {}", version(),
                                          SafetensorsFile::open(file.path()).metadata().at(kGraphChecksumKey),
                                          split_.fingerprint, training.steps, training.from_labels);
    cache_ = std::make_unique<WorkCache>(options_.cache.empty() ? usual_cache_root() : options_.cache, facts);
    consider({.method = "qat",
              .details = fmt::format("{} from the {}", counted(training.steps, "step"),
                                     training.from_labels ? "labels" : "original"),
              .bits = bits},
             read_graph(train_and_keep_best(calibrated)));
  }

  void try_float_layers(const Calibrated& calibrated, int bits) {
    const std::span<const Item> items = split_.calibration.items;
    const std::vector<size_t> layers = by_sensitivity(
        calibrated, Judge(model_, items.first(std::min(items.size(), kSensitivityItems)), {}, machine_));
    for (size_t count = 1; count < layers.size() && !best().meets_budget; count *= 2) {
      Rung rung = {.method = "mixed",
                   .details = fmt::format("{} of {} layers in float", count, layers.size()),
                   .bits = bits};
      for (const size_t layer : std::span(layers).first(count))
        rung.float_layers.push_back(calibrated.rounded.nodes[layer].name);
      consider(std::move(rung), with_float_layers(calibrated, std::span(layers).first(count)));
    }
  }

  /// The configs and the tokenizer. config.json gains what flags or an ONNX file said.
  std::map<std::string, std::string> side_files() const {
    const Config& config = model_.config;
    std::map<std::string, std::string> files;
    for (const std::string& name : choose_support_files(list_model_folder(config.folder))) {
      if (!is_additional_template(name)) files[name] = read_file(config.folder / name, kMaxJsonFileBytes);
    }
    if (config.json["preprocessing"].present() || config.family == "onnx" || !options_.description.empty())
      files["config.json"] = config.json.json().dump(2) + "\n";
    return files;
  }

  void publish() {
    for (const auto& [name, text] : side_files()) write_side_file(output_, name, text);
    write_side_file(output_, kQuantizationReportName, report_json(result_, options_).dump(2) + "\n");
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
  std::unique_ptr<Calibrated> calibrated_;  ///< The latest.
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
