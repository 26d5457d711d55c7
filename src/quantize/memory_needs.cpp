#include "quantize/memory_needs.h"

#include "base/error.h"
#include "base/resources.h"
#include "base/units.h"
#include "quantize/candidate_file.h"
#include "quantize/corpus.h"

namespace zubda {
namespace {

constexpr uint64_t kFloat = sizeof(float);

/// Sums over one layer's matrices.
struct LayerSizes {
  uint64_t weights = 0;
  uint64_t sums = 0;
  uint64_t recorded = 0;  ///< The floats that the tape keeps for a token.
};

}  // namespace

MemoryNeeds::MemoryNeeds(const Runtime& runtime, const LayeredModel& model, const Inventory& inventory,
                         const QuantizeOptions& options, size_t length, size_t sequences)
    : runtime_(runtime),
      method_(options.method),
      writing_(resident_bytes() + Writer::least_bytes(inventory)) {
  const DecoderConfig& config = model.config();
  const size_t threads = runtime.pool.size();
  const size_t layers = config.layers.size();
  std::vector<LayerSizes> sizes(layers + 1);
  std::vector<size_t> spans;
  for (size_t layer = 0; layer <= layers; ++layer) spans.push_back(SiteSums::span_in(inventory, layer));
  // The most of any matrix:
  uint64_t reading = 0;
  uint64_t transposing = 0;
  uint64_t run = 0;
  uint64_t columns = 0;
  uint64_t product = 0;
  uint64_t tied = 0;
  uint64_t fitted = 0;
  for (const MatrixFacts& facts : inventory.matrices) {
    reading = std::max<uint64_t>(reading, MatrixReader::scratch_bytes(facts.source.view));
    run = std::max<uint64_t>(run, facts.exact_layout.max_run_bytes(0));
  }
  for (const InputSite& site : inventory.sites) {
    LayerSizes& layer = sizes[site.layer];
    const uint64_t sums = SiteSums::bytes_for(inventory, site, spans[site.layer]);
    least_sums_ = std::max(least_sums_, sums);
    layer.sums += sums;
    columns = std::max<uint64_t>(columns, site.columns);
    if (site.layer == layers) continue;
    uint64_t recorded = site.columns;
    for (const size_t matrix : site.matrices) {
      const MatrixView& view = inventory.matrices[matrix].source.view;
      layer.weights += view.rows * view.columns;
      recorded += 2 * view.rows;
      transposing = std::max(transposing, HeldWeights::transposing_bytes(view));
      product = std::max<uint64_t>(product, view.rows + view.columns);
      if (site.kind != InputSite::Kind::kPlain || view.rows > spans[site.layer]) continue;
      tied = std::max<uint64_t>(tied, view.rows * view.columns);
    }
    if (site.kind == InputSite::Kind::kPlain)
      fitted = std::max<uint64_t>(fitted, site.columns * (site.columns + 4 * config.hidden));
    layer.recorded += site.kind == InputSite::Kind::kPlain
                          ? recorded
                          : divide_up(recorded * config.routing.experts_per_token, config.routing.experts);
  }
  uint64_t recorded = 0;
  for (const LayerSizes& layer : std::span(sizes).first(layers)) {
    all_sums_ = std::max(all_sums_, layer.sums);
    weights_ = std::max(weights_, layer.weights);
    recorded = std::max(recorded, layer.recorded);
  }

  const uint64_t state = kFloat * (model.hidden_width() + model.shared_width());
  const uint64_t held_out = kHeldOutSequences * length * state;
  const uint64_t running = model.own_bytes() + length * (2 * state + kFloat * 2 * columns) +
                           HeldWeights::slots_for(threads) * VirtualMemory::block_footprint(run);
  // With the judge's original, and its last hidden states.
  const uint64_t base =
      resident_bytes() + (24 << 20) + threads * ((6 << 20) + reading) + model.own_bytes() + held_out;
  const uint64_t tape = model.own_bytes() + length * (kFloat * (recorded + 3 * product) + 6 * state);
  const uint64_t metric = 3 * kFloat * model.hidden_width() * model.hidden_width();
  const bool calibrates = method_ != Method::kDynamic;
  judging_ = base + 2 * running + 3 * held_out;
  rounding_ = base + 2 * runs_at_once(threads) * run + threads * 2 * kFloat * 6 * kPanelRows * columns +
              (calibrates ? 2 * least_sums_ + (kFloat + 2) * tied : 0);
  calibrating_ = base + running + sequences * length * (state + kFloat * model.shared_width()) +
                 sizes.back().sums + least_sums_ + (threads + 1) * transposing +
                 std::max(tape + metric, least_sums_ + model.own_bytes() + length * kFloat * product);
  // A weight in training has a latent value, two moments, a gradient, its rounded value and two codes.
  training_ = rounding_ + running + tape + metric + 2 * round_up(options.training_tokens, length) * state +
              (5 * kFloat + 3) * weights_ + kFloat * fitted +
              inventory.matrices[model.weights().embedding.number].exact_layout.rows * config.hidden * 2;
}

MemoryNeeds::Rooms MemoryNeeds::check(bool writes_text) const {
  uint64_t least = std::max(judging_, rounding_);
  if (method_ != Method::kDynamic) least = std::max(least, calibrating_);
  if (method_ == Method::kQat) least = std::max(least, training_);
  if (writes_text && writing_ > least)
    require_memory(runtime_, writing_, "a model that writes its own text", "give --data");
  require_memory(runtime_, least,
                 fmt::format("--method {}", kMethodNames.of(method_.value_or(Method::kStatic))),
                 method_ == Method::kDynamic ? "lower --threads"
                 : method_ == Method::kQat   ? "lower --training-tokens, or use --method static"
                                             : "lower --calibration-tokens, or use --method dynamic");
  const uint64_t budget = runtime_.ram.capacity();
  const uint64_t spare = budget - std::min(budget, calibrating_);
  // Another pass costs less than making the weights again for every sequence.
  const uint64_t weights = std::min(spare, 2 * weights_ + weights_ / 8);
  const uint64_t sums = std::min(spare - weights, all_sums_ - std::min(all_sums_, least_sums_));
  const bool trains = training_ <= budget;
  return {(budget - judging_) / 2, spare - sums, least_sums_ + sums, trains};
}

void require_memory(const Runtime& runtime, uint64_t bytes, std::string_view work, std::string_view lesser) {
  const uint64_t budget = runtime.ram.capacity();
  if (bytes <= budget) return keep_freed_memory(budget - bytes > 2 * bytes + (uint64_t{2} << 30));
  // What the process holds differs a little from run to run.
  const uint64_t millions = divide_up(bytes, 1'000'000) + 4;
  fail("{} of memory is too little: {} needs at least {} (--ram {}M) on {}; {}, or {}", format_bytes(budget),
       work, format_bytes(millions * 1'000'000), millions, counted(runtime.pool.size(), "thread"),
       runtime.ram.is_given() ? "raise --ram" : "free some memory", lesser);
}

}  // namespace zubda
