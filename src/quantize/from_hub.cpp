#include "quantize/from_hub.h"

#include "backend/cpu/instruction_sets.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/units.h"
#include "quantize/candidate_file.h"
#include "quantize/judge.h"
#include "quantize/memory_needs.h"
#include "quantize/report.h"
#include "quantize/source_checks.h"
#include "store/output/sweep.h"

// The headers give the allocation, and that gives each matrix's place in the file. So a matrix is rounded
// when its shard arrives, in whatever order the shards hold them.

namespace zubda {
namespace {

/// No matrix of this layout takes less than one of zeros.
uint64_t least_exact_bytes(const RunLayout& layout) {
  const std::vector<std::byte> zeros(kPanelRows * layout.row_bytes());
  std::vector<std::byte> room(layout.max_run_bytes(0));
  const auto length_of = [&](size_t run) {
    const auto read_rows = [&](size_t /*first*/, size_t /*count*/) { return zeros.data(); };
    return encode_run(layout, run, *lossless_format(layout.type), read_rows, room.data());
  };
  return (layout.runs() - 1) * length_of(0) + length_of(layout.runs() - 1);
}

/// With data, the first steps take the text through the original: one for the embedding, and one for each
/// layer. Then each shard that those left out has a step, and the last one finishes and measures the file.
class HubQuantizer {
 public:
  HubQuantizer(hub::Shards& shards, const ModelSource& source, const QuantizeOptions& options)
      : shards_(shards),
        source_(source),
        options_(options),
        config_(DecoderConfig::load(source)),
        length_(std::min(sequence_length(config_), kQuickCheckTokens)),
        output_(options.output.output, unquantized(source.tensors()).source(), options.output.force,
                OutputFolder::Purpose::kResuming),
        runtime_({options.output.threads, options.ram}),
        corpus_(options.data ? Corpus::from_file(*options.data, Tokenizer::load(source), config_, runtime_)
                             : Corpus()),
        algebra_{*cpu::choose_instruction_set("auto").kernels, runtime_.pool},
        original_(source.tensors(), config_, WeightForm::kLossless, algebra_, length_),
        inventory_(original_),
        from_{original_, inventory_, algebra_, nullptr} {
    for (Tokens& sequence : corpus_.held_out) sequence.resize(length_);
    original_.limit_weights(
        room_ =
            MemoryNeeds(runtime_, original_, inventory_, options, length_, 0).check(false).judged_weights);
  }

  QuantizeResult run(uint64_t max_bytes) {
    const std::vector<hub::ShardSet> needs = plan_steps();
    Sweep sweep(shards_, output_,
                fmt::format("dynamic {} {} {} {}", max_bytes, inventory_.fingerprint(), corpus_.fingerprint(),
                            source_.config().json().dump()),
                options_.output.force);
    std::optional<Record>& saved = sweep.saved();
    saved ? restore(*saved) : guess_exact_bytes();
    const uint64_t other_bytes = from_.other_bytes();
    allocate_measured(max_bytes, other_bytes, [&](uint64_t bytes) { sweep.require_room(needs, bytes); });
    place_matrices();

    if (!options_.data) note(kUnmeasuredNote);
    QuantizedFileWriter writer = from_.writer_for(allocation_);
    bool begun = false;
    const auto work = [&](size_t step, const File& out) {
      if (!std::exchange(begun, true)) writer.begin(out);
      for (const size_t matrix : written_in_[step]) write(matrix, out, writer.first_run_offset());
      if (step < text_steps()) carry_text(step);
      if (step + 1 < needs.size()) return;
      writer.list_runs(places_);
      measure(out.path(), writer.finish());
    };
    sweep.run(needs, allocation_.bytes + other_bytes, work, [&] { return save(); });
    result_.max_bytes = max_bytes;
    write_side_files(output_, source_, result_, options_);
    output_.commit();
    return std::move(result_);
  }

 private:
  const std::string& shard_of(size_t matrix) const {
    return inventory_.matrices[matrix].source.view.tensor.file->record.name;
  }
  size_t text_steps() const { return options_.data ? 1 + config_.layers.size() : 0; }

  void guess_exact_bytes() {
    std::map<std::tuple<DType, size_t, size_t, size_t>, uint64_t> by_layout;
    for (MatrixFacts& facts : inventory_.matrices) {
      const RunLayout& layout = facts.exact_layout;
      uint64_t& bytes = by_layout[{layout.type, layout.rows, layout.columns, layout.panels_per_run}];
      if (bytes == 0) bytes = least_exact_bytes(layout);
      facts.exact_bytes = bytes;
      is_sized_.push_back(lossless_format(layout.type) == plain_format(layout.type) ? 1 : 0);
    }
  }

  /// What a matrix takes if it stays exact depends on its weights. So those for which it matters, usually
  /// just the routers, are read by range requests, until the allocation rests on no guess.
  void allocate_measured(uint64_t max_bytes, uint64_t other_bytes, FunctionRef<void(uint64_t)> require_room) {
    ThreadPool in_order(1);
    for (std::vector<size_t> guessed;; guessed.clear()) {
      allocation_ =
          allocate(inventory_, usual_sensitivities(inventory_), max_bytes - std::min(max_bytes, other_bytes));
      uint64_t bytes = 0;
      for (const size_t matrix : allocation_.decisive) {
        if (is_sized_[matrix] != 0) continue;
        guessed.push_back(matrix);
        const RunLayout& layout = inventory_.matrices[matrix].exact_layout;
        bytes += shards_.bytes_to_fetch(shard_of(matrix)) != 0 ? layout.rows * layout.row_bytes() : 0;
      }
      if (guessed.empty()) break;
      require_room(allocation_.bytes + other_bytes);
      if (bytes != 0) note("Reading {} ahead, to size the matrices that may stay exact", format_bytes(bytes));
      Progress progress("Sizing matrices", guessed.size(), Progress::Unit::kItems);
      for (const size_t matrix : guessed) {
        inventory_.check(matrix, in_order);
        is_sized_[matrix] = 1;
        progress.advance(1);
      }
    }
    if (const uint64_t least = allocation_.bytes + other_bytes; least > max_bytes) {
      fail(
          "the budget cannot be met, so nothing was written. The smallest model takes {} ({} bytes); raise "
          "--max-size",
          format_bytes(least), with_commas(least));
    }
  }

  void place_matrices() {
    starts_ = {{0, 0}};
    for (size_t matrix = 0; matrix < inventory_.matrices.size(); ++matrix) {
      const RunLayout layout = from_.layout_in(allocation_, matrix);
      starts_.push_back({starts_.back().run + layout.runs(),
                         starts_.back().offset + allocation_.bytes_of(inventory_, matrix)});
    }
    places_.resize(starts_.back().run);
  }

  std::vector<hub::ShardSet> plan_steps() {
    const DecoderWeights& weights = original_.weights();
    std::vector<hub::ShardSet> needs;
    for (size_t step = 0; step < text_steps(); ++step) {
      hub::ShardSet& names = needs.emplace_back();
      for (const Matrix* matrix : step == 0 ? std::vector{&weights.embedding, &weights.positions}
                                            : original_.matrices_of(step - 1)) {
        if (matrix->rows != 0) names.insert(shard_of(matrix->number));
      }
      for (const MatrixView& table : original_.loader().tables())
        names.insert(table.tensor.file->record.name);
    }
    const hub::ShardSet for_head =
        options_.data ? hub::ShardSet{shard_of(weights.head.matrix.number)} : hub::ShardSet();

    // Vectors and a tied head's copy were read by range, and only a whole shard has a hash to check them by.
    hub::ShardSet others = shards_.read_so_far();
    for (size_t matrix = 0; matrix < inventory_.matrices.size(); ++matrix) others.insert(shard_of(matrix));
    std::map<std::string, size_t> first_steps;
    for (size_t step = 0; step < needs.size(); ++step) {
      for (const std::string& name : needs[step]) first_steps.try_emplace(name, step);
    }
    for (const std::string& name : others) {
      if (first_steps.try_emplace(name, needs.size()).second) needs.push_back({name});
    }
    needs.push_back(for_head);
    written_in_.resize(needs.size());
    for (size_t matrix = 0; matrix < inventory_.matrices.size(); ++matrix)
      written_in_[first_steps.at(shard_of(matrix))].push_back(matrix);
    return needs;
  }

  void write(size_t matrix, const File& out, uint64_t first_offset) {
    MatrixFacts& facts = inventory_.matrices[matrix];
    const uint64_t planned = facts.exact_bytes;
    inventory_.check(matrix, runtime_.pool);
    // A later run must come to the same allocation.
    if (std::exchange(facts.exact_bytes, planned) != planned && is_sized_[matrix] != 0) {
      fail("a range request gave wrong bytes of {}; check HF_ENDPOINT and any proxy, and delete the work",
           quote(shard_of(matrix)));
    }
    Start next = starts_[matrix];
    from_.round_runs(matrix, allocation_.matrices[matrix], SiteRounder(algebra_, InputBasis()),
                     [&](std::span<const std::byte> run) {
                       places_[next.run++] = {first_offset + next.offset, run.size(), checksum_of(run)};
                       out.write_at(first_offset + next.offset, run);
                       next.offset += run.size();
                     });
  }

  void carry_text(size_t step) {
    step == 0 ? void(states_ = original_.embed(corpus_.held_out)) : original_.advance(step - 1, states_);
    original_.drop_weights();
  }

  void measure(const Path& path, uint64_t bytes) {
    Quality quality;
    if (options_.data) {
      std::vector<Dense> expected;
      for (Activations& state : states_) expected.push_back(std::move(state.hidden));
      quality = compare_with(original_, expected, algebra_, corpus_.held_out, path, room_);
    }
    result_ = {inventory_.stored_weight_count,
               inventory_.fingerprint(),
               corpus_.fingerprint(),
               {{Method::kDynamic, bytes, quality, measure_decoding(path, config_, runtime_),
                 allocation_.weights_by_format(inventory_), true}}};
  }

  Record save() const {
    Record record;
    std::vector<uint64_t> sizes;
    for (const MatrixFacts& facts : inventory_.matrices) sizes.push_back(facts.exact_bytes);
    record.put(sizes);
    record.put(is_sized_);
    record.put(inventory_.checksums);
    record.put(places_);
    record.put(std::vector{states_.size()});
    for (const Activations& state : states_) state.put_into(record);
    return record;
  }

  void restore(Record& record) {
    for (size_t matrix = 0; const uint64_t bytes : record.take<uint64_t>())
      inventory_.matrices[matrix++].exact_bytes = bytes;
    is_sized_ = record.take<uint8_t>();
    inventory_.checksums = record.take<uint64_t>();
    places_ = record.take<ChunkPlace>();
    for (const Tokens& tokens : std::span(corpus_.held_out).first(record.take<size_t>().at(0)))
      states_.push_back(Activations::take_from(record, tokens));
  }

  struct Start {
    size_t run;
    uint64_t offset;  ///< From the first run.
  };

  hub::Shards& shards_;
  const ModelSource& source_;
  const QuantizeOptions& options_;
  DecoderConfig config_;
  size_t length_;
  OutputFolder output_;
  Runtime runtime_;
  Corpus corpus_;
  Algebra algebra_;
  LayeredModel original_;
  Inventory inventory_;
  Ingredients from_;
  uint64_t room_ = 0;
  Allocation allocation_;
  std::vector<uint8_t>
      is_sized_;               ///< By matrix: whether its exact_bytes is known, and not only a lower bound.
  std::vector<Start> starts_;  ///< By matrix.
  std::vector<std::vector<size_t>> written_in_;  ///< The matrices of each step.
  std::vector<ChunkPlace> places_;               ///< By run.
  std::vector<Activations> states_;              ///< The original's, on the held-out text.
  QuantizeResult result_;
};

}  // namespace

bool can_quantize_from_hub(const hub::Shards& shards, const QuantizeOptions& options) {
  if (options.method != Method::kDynamic || !options.max_bytes || options.writes_gguf()) return false;
  // A single file takes the same disk either way, and with all of it the model can write its own text.
  return !options.has_quality_budget() && (options.data || shards.count() > 1);
}

QuantizeResult quantize_from_hub(hub::Shards& shards, const QuantizeOptions& options) {
  OriginalFiles files = shards.open_model();
  const Path folder = files.path();
  const auto source = source_with({folder, std::move(files)});
  return HubQuantizer(shards, *source, options).run(options.max_bytes.value_or(0));
}

}  // namespace zubda
