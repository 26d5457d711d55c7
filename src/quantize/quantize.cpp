#include "quantize/quantize.h"

#include "backend/cpu/instruction_sets.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/units.h"
#include "quantize/corpus.h"
#include "quantize/fitting.h"
#include "quantize/judge.h"
#include "quantize/layer_training.h"
#include "quantize/memory_needs.h"
#include "quantize/model_writer.h"
#include "quantize/report.h"
#include "quantize/source_checks.h"
#include "store/cache_limit.h"

namespace zubda {
namespace {

/// Raise it when cached results would come out differently.
constexpr int kCacheVersion = 8;

Path cache_root(const QuantizeOptions& options) {
  Path root = options.cache.empty() ? usual_cache_root() : options.cache;
  const auto whole = [](const Path& path) {
    return (std::filesystem::weakly_canonical(std::filesystem::absolute(path)) / "").string();
  };
  if (whole(root).starts_with(whole(options.output.output)))
    fail_usage("the cache {} lies inside the output folder; give --cache another place", root.string());
  return root;
}

/// A covariance needs tokens in proportion to its width. Below 4 bits, its errors cost enough to be worth
/// twice the time.
size_t usual_calibration_tokens(const QuantizeOptions& options, size_t hidden, bool under_4_bits) {
  const size_t per_dimension = options.writes_gguf() ? 12 : 10;  // GGUF's types leave more time for it.
  const size_t tokens =
      std::max<size_t>(per_dimension * std::min<size_t>(hidden, 2048), 12288) * (under_4_bits ? 2 : 1);
  // Training costs far more than calibration, which gains from the same text. Some is left unseen, to show
  // whether training helps.
  return options.method == Method::kQat ? std::max<size_t>(12288, options.training_tokens / 8 * 5) : tokens;
}

/// Tries candidates, from the quickest method up, and keeps the file of the best.
class Ladder {
 public:
  Ladder(const ModelSource& source, const QuantizeOptions& options)
      : options_(options),
        tensors_(unquantized(source.tensors())),
        config_(DecoderConfig::load(source)),
        tokenizer_(Tokenizer::load(source)),
        length_(sequence_length(config_)),
        output_(ModelWriter::open(source, options)),
        runtime_({options.output.threads, options.ram}),
        corpus_(options.data ? Corpus::from_file(*options.data, tokenizer_, config_, runtime_) : Corpus()),
        algebra_{*cpu::choose_instruction_set("auto").kernels, runtime_.pool},
        original_(tensors_, config_, WeightForm::kLossless, algebra_, length_),
        inventory_(take_inventory(source)),
        cache_(cache_root(options), fmt::format("{} {} {}", kCacheVersion, inventory_->fingerprint(),
                                                source.config().json().dump())),
        writer_{source, config_, tokenizer_, *inventory_, cache_, runtime_} {
    result_.weights = inventory_->stored_weight_count;
    result_.model_fingerprint = inventory_->fingerprint();
  }

  QuantizeResult run() {
    const uint64_t least = output_->least_bytes(ingredients(Method::kDynamic));
    const bool too_small = result_.max_bytes && least > *result_.max_bytes;
    prepare_judge(too_small || (options_.method == Method::kDynamic && !options_.has_quality_budget()));
    if (too_small) {
      try_size(Method::kDynamic, 0);
    } else if (options_.method) {
      result_.max_bytes ? void(try_size(*options_.method, *result_.max_bytes))
                        : search_size(*options_.method);
    } else {
      result_.max_bytes ? climb_at_size(*result_.max_bytes) : climb_for_quality();
    }
    if (best().meets_budget) output_->publish(result_);
    return std::move(result_);
  }

 private:
  const Candidate& best() const { return result_.candidates[result_.chosen]; }

  /// What the output cannot hold is refused before the weights are read.
  std::unique_ptr<Inventory> take_inventory(const ModelSource& source) {
    auto inventory = std::make_unique<Inventory>(original_);
    output_->prepare(original_, *inventory);
    result_.max_bytes = options_.fit_bytes
                            ? size_that_fits(source, config_, *options_.fit_bytes, options_.context)
                            : options_.max_bytes;
    calibration_tokens_ = options_.calibration_tokens.value_or(usual_calibration_tokens(
        options_, config_.hidden, result_.max_bytes.value_or(UINT64_MAX) < inventory->weight_count / 2));
    if (options_.data) calibration_tokens_ = std::min(calibration_tokens_, corpus_.seen.size() * length_);
    rooms_ = MemoryNeeds(runtime_, original_, *inventory, options_, length_, calibration_sequences())
                 .check(!options_.data);
    original_.limit_weights(std::min(rooms_.judged_weights, rooms_.calibrated_weights));
    inventory->check_all(runtime_.pool);
    return inventory;
  }

  size_t calibration_sequences() const { return divide_up(calibration_tokens_, length_); }

  void climb_at_size(uint64_t bytes) {
    const Candidate first = try_size(Method::kDynamic, bytes);
    // With a size alone, calibration always gives a better model; with both budgets, any that meets them will
    // do.
    if (first.meets_budget && (options_.has_quality_budget() || bytes >= size_range(Method::kDynamic).second))
      return;
    try_size(Method::kStatic, bytes);
    // Training wins back a fraction, so it is not tried for a budget that is far out of reach.
    if (best().meets_budget || strain(best().quality) >= 2 || options_.writes_gguf()) return;
    rooms_.trains ? void(try_size(Method::kQat, bytes))
                  : note("Training is not tried, since it needs more memory");
  }

  void climb_for_quality() {
    if (!try_size(Method::kDynamic, 0).meets_budget) search_size(Method::kStatic);
  }

  /// The smallest size that meets the quality budget. Each measurement corrects the expected divergences for
  /// the next guess.
  void search_size(Method method) {
    constexpr int kMostTries = 5;
    const Method guide = method == Method::kQat ? Method::kStatic : method;
    auto [failing, passing] = size_range(guide);
    const uint64_t exact = passing;
    double aim = 0.95;
    double strain_per_nat =
        1 / std::min(options_.max_divergence.value_or(1e9), options_.max_drop.value_or(1e9));
    for (int tries = 0; tries < kMostTries && (tries == 0 || passing - failing > passing / 100); ++tries) {
      uint64_t low = failing;
      uint64_t high = passing;
      while (high - low > high / 1000) {
        const uint64_t middle = low + (high - low) / 2;
        (plan(guide, middle).divergence * strain_per_nat <= aim ? high : low) = middle;
      }
      // A guess at either end of the range would tell nothing new.
      if (const uint64_t margin = (passing - failing) / 50;
          tries > 0 && (high < failing + margin || high > passing - margin))
        high = failing + (passing - failing) / 2;
      const Candidate tried = try_size(method, high);
      (tried.meets_budget ? passing : failing) = high;
      if (!best().meets_budget) aim *= 0.9;
      const double measured = strain(tried.quality);
      if (tried.meets_budget && measured > 0.88) break;
      strain_per_nat = measured / std::max(plan(guide, high).divergence, 1e-12);
    }
    if (!best().meets_budget) try_size(method, exact);
  }

  /// The measured loss over the budget.
  double strain(const Quality& quality) const {
    // On average, perplexity rises by the divergence. On a short text it is noisy, and may even fall.
    const double drop = std::max(quality.drop(), quality.divergence.mean() / 2);
    return std::max(options_.max_divergence ? quality.divergence.mean() / *options_.max_divergence : 0,
                    options_.max_drop ? drop / *options_.max_drop : 0);
  }

  void prepare_judge(bool quick) {
    const size_t length = quick ? std::min(length_, kQuickCheckTokens) : length_;
    if (!options_.data) corpus_.held_out = writer_.write(0, kHeldOutSequences, length);
    for (Tokens& sequence : corpus_.held_out) sequence.resize(length);
    result_.text_fingerprint = corpus_.fingerprint();
    judge_.emplace(tensors_, config_, algebra_, corpus_.held_out, cache_, rooms_.judged_weights);
  }

  Ingredients ingredients(Method method) {
    if (method != Method::kDynamic && !statistics_) {
      const size_t count = calibration_sequences();
      result_.calibration_tokens = calibration_tokens_;
      if (!options_.data) corpus_.seen = writer_.write(kHeldOutSequences, count, length_);
      // 8-bit weights carry the text forward as well as the exact ones, and faster.
      LayeredModel quick(tensors_, config_,
                         inventory_->is_of_8_bits ? WeightForm::kLossless : WeightForm::kQ8, algebra_,
                         length_);
      quick.limit_weights(rooms_.calibrated_weights);
      statistics_.emplace(quick, *inventory_, algebra_, corpus_.sample(count), cache_, rooms_.sums);
    }
    return {original_, *inventory_, algebra_, method == Method::kDynamic ? nullptr : &*statistics_};
  }

  SizeEstimate plan(Method method, uint64_t bytes) { return output_->estimate(ingredients(method), bytes); }

  /// From the smallest model to the exact one.
  std::pair<uint64_t, uint64_t> size_range(Method method) {
    return {plan(method, 0).bytes, plan(method, UINT64_MAX / 2).bytes};
  }

  /// What the data lacks, the model writes.
  std::vector<Tokens> training_text() const {
    const size_t wanted = std::max<size_t>(2, divide_up(options_.training_tokens, length_));
    const std::vector<Tokens> given = corpus_.sample(wanted);
    std::vector<Tokens> text;
    if (given.size() < wanted && !writer_.fits()) {
      if (given.size() < 2)
        fail("--data is too short to train on, and the model is too large to write text here; give more");
      note("The model is too large to write more text here, so training has only --data");
    } else if (given.size() < wanted) {
      text = writer_.write(kHeldOutSequences + corpus_.seen.size(), wanted - given.size(), length_);
    }
    text.insert(text.end(), given.begin(), given.end());
    // The last few decide whether training helped, so error feedback must not have been fitted to them.
    const std::vector<Tokens> calibrated = corpus_.sample(calibration_sequences());
    std::stable_partition(text.begin(), text.end(),
                          [&](const Tokens& tokens) { return std::ranges::count(calibrated, tokens) != 0; });
    return text;
  }

  Candidate try_size(Method method, uint64_t bytes) {
    const Ingredients from = ingredients(method);
    const WrittenCandidate written =
        output_->write(from, bytes, [](size_t) { return std::optional<RoundedMatrix>(); });
    if (method != Method::kQat) return consider(method, written);

    const std::vector<Tokens> text = training_text();
    const Allocation allocation = from.allocate_within(bytes);
    LayerTraining training(from, original_, allocation, text, options_.epochs);
    training.run(written.path);
    // Training on text unlike the held-out text can do harm, so what it started from competes too.
    const auto is_start = [&](const Candidate& other) {
      return other.method == Method::kStatic && other.bytes == written.bytes;
    };
    const auto earlier = std::ranges::find_if(result_.candidates, is_start);
    const Candidate untrained =
        earlier != result_.candidates.end() ? *earlier : consider(Method::kStatic, written);
    const Candidate trained = consider(
        method, output_->write(from, bytes, [&](size_t matrix) { return training.trained(matrix); }));
    return rank(trained) < rank(untrained) ? trained : untrained;
  }

  /// Measures a file, and keeps it if it is the best so far.
  Candidate consider(Method method, const WrittenCandidate& written) {
    Candidate candidate = {method,
                           written.bytes,
                           judge_->compare(written.path),
                           measure_decoding(written.path, config_, runtime_),
                           written.weights_by_format,
                           false};
    candidate.meets_budget =
        written.bytes <= result_.max_bytes.value_or(written.bytes) && strain(candidate.quality) <= 1;
    note("{}: {}", kMethodNames.of(method), summarize(candidate));
    if (result_.candidates.empty() || rank(candidate) < rank(best())) {
      result_.chosen = result_.candidates.size();
      output_->keep_latest();
    }
    return result_.candidates.emplace_back(std::move(candidate));
  }

  /// Lower is better.
  std::tuple<bool, bool, double> rank(const Candidate& candidate) const {
    const bool by_size = candidate.meets_budget && !result_.max_bytes;
    return {!candidate.meets_budget, candidate.bytes > result_.max_bytes.value_or(candidate.bytes),
            by_size ? static_cast<double>(candidate.bytes) : candidate.quality.divergence.mean()};
  }

  const QuantizeOptions& options_;
  ModelTensors tensors_;
  DecoderConfig config_;
  Tokenizer tokenizer_;
  size_t length_;
  std::unique_ptr<ModelWriter> output_;
  Runtime runtime_;
  Corpus corpus_;
  Algebra algebra_;
  LayeredModel original_;
  QuantizeResult result_;
  size_t calibration_tokens_ = 0;
  MemoryNeeds::Rooms rooms_ = {};
  std::unique_ptr<Inventory> inventory_;
  WorkCache cache_;
  Writer writer_;
  std::optional<Judge> judge_;
  std::optional<Statistics> statistics_;
};

}  // namespace

QuantizeResult quantize(const Path& model, const QuantizeOptions& options) {
  return Ladder(*open_source(model), options).run();
}

}  // namespace zubda
