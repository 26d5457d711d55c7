#include "quantize/candidate_file.h"

#include "base/float16.h"
#include "base/interrupt.h"
#include "base/progress.h"

namespace zubda {
namespace {

RunLayout layout_of(const MatrixFacts& facts, bool quantized) {
  const RunLayout& exact = facts.exact_layout;
  return quantized ? RunLayout(kQuantizedType, exact.rows, exact.columns) : exact;
}

using TakeRun = FunctionRef<void(std::span<const std::byte> run)>;

void make_runs(ThreadPool& pool, const RunLayout& layout, size_t first, size_t end,
               FunctionRef<size_t(size_t run, size_t thread, std::byte* out)> make, TakeRun take) {
  for (; first < end; first += runs_at_once(pool.size())) {
    throw_if_interrupted();
    std::vector<std::vector<std::byte>> runs(std::min(runs_at_once(pool.size()), end - first));
    pool.run(runs.size(), [&](size_t i, size_t thread) {
      runs[i].resize(layout.max_run_bytes(first + i));
      runs[i].resize(make(first + i, thread, runs[i].data()));
    });
    for (const auto& run : runs) take(run);
  }
}

void pack_runs(ThreadPool& pool, const RunLayout& layout, const RoundedMatrix& piece, size_t first_run,
               TakeRun take) {
  const auto pack = [&](size_t run, size_t /*thread*/, std::byte* out) {
    return piece.pack_run(layout, first_run * layout.panels_per_run, run, out);
  };
  make_runs(pool, layout, first_run, first_run + divide_up(piece.books.size(), layout.panels_per_run), pack,
            take);
}

QuantizedFileWriter describe(const Ingredients& from, FunctionRef<bool(size_t matrix)> is_quantized) {
  QuantizedFileWriter writer;
  OriginalReader reader;
  for (const ModelTensor& vector : from.model.loader().vectors())
    writer.add_vector(vector.info->name, vector.info->dtype, vector.read(reader, 0, vector.info->bytes));
  const auto scales_name = [](size_t site) { return "input_scales." + std::to_string(site); };
  for (size_t site = 0; from.statistics != nullptr && site < from.inventory.sites.size(); ++site) {
    if (std::ranges::none_of(from.inventory.sites[site].matrices, is_quantized)) continue;
    std::vector<uint16_t> scales;
    for (const float scale : from.statistics->input_scales(site)) scales.push_back(float_to_bf16(scale));
    writer.add_vector(scales_name(site), DType::kBF16, std::as_bytes(std::span(scales)));
  }
  for (size_t index = 0; index < from.inventory.matrices.size(); ++index) {
    const MatrixFacts& facts = from.inventory.matrices[index];
    const bool scaled = is_quantized(index) && from.statistics != nullptr;
    writer.add_matrix(facts.source.view.name(), layout_of(facts, is_quantized(index)),
                      scaled ? scales_name(*facts.site) : "");
  }
  return writer;
}

}  // namespace

uint64_t Ingredients::other_bytes() const {
  // An exact matrix has a longer type name, and lengthens the offsets after it.
  constexpr uint64_t kExactEntrySlack = 6;
  const auto may_round = [&](size_t matrix) { return inventory.matrices[matrix].site.has_value(); };
  return describe(*this, may_round).other_bytes() + kExactEntrySlack * (inventory.matrices.size() + 1);
}

std::vector<Sensitivity> Ingredients::sensitivities() const {
  return statistics != nullptr ? statistics->sensitivities() : usual_sensitivities(inventory);
}

Allocation Ingredients::allocate_within(uint64_t bytes) const {
  return allocate(inventory, sensitivities(), bytes - std::min(bytes, other_bytes()));
}

SiteRounder Ingredients::rounder_for(size_t site) const {
  const InputBasis& basis = inventory.sites[site].basis;
  return statistics == nullptr
             ? SiteRounder(algebra, basis)
             : SiteRounder(algebra, basis, statistics->input_scales(site), statistics->feedback(site));
}

QuantizedFileWriter Ingredients::writer_for(const Allocation& allocation) const {
  return describe(*this, [&](size_t matrix) { return !allocation.matrices[matrix].empty(); });
}

RunLayout Ingredients::layout_in(const Allocation& allocation, size_t matrix) const {
  return layout_of(inventory.matrices[matrix], !allocation.matrices[matrix].empty());
}

void Ingredients::round_runs(size_t matrix, std::span<const quant::Codebook* const> books,
                             const SiteRounder& rounder,
                             FunctionRef<void(std::span<const std::byte> run)> take) const {
  const MatrixFacts& facts = inventory.matrices[matrix];
  const RunLayout layout = layout_of(facts, !books.empty());
  if (books.empty()) {
    std::vector<MatrixReader> readers(algebra.pool.size());
    const auto encode = [&](size_t run, size_t thread, std::byte* out) {
      const auto read_rows = [&](size_t first, size_t count) {
        return facts.read_exact(readers[thread], first, count);
      };
      return encode_run(layout, run, *lossless_format(layout.type), read_rows, out);
    };
    return make_runs(algebra.pool, layout, 0, layout.runs(), encode, take);
  }
  const size_t together = rounder.ties_rows_of(matrix) ? layout.runs() : runs_at_once(algebra.pool.size());
  for (size_t run = 0; run < layout.runs(); run += together) {
    const size_t first = run * layout.panels_per_run;
    const auto own = books.subspan(first, std::min(together * layout.panels_per_run, books.size() - first));
    const size_t rows = std::min(own.size() * kPanelRows, layout.rows - first * kPanelRows);
    const LoadedMatrix piece = {facts.source.view.slice(first * kPanelRows, rows), facts.source.matrix};
    pack_runs(algebra.pool, layout, rounder.round(piece, {own.begin(), own.end()}, false), run, take);
  }
}

uint64_t Ingredients::write(const Allocation& allocation, const Path& path,
                            FunctionRef<std::optional<RoundedMatrix>(size_t matrix)> trained) const {
  const File file = File::open_writable(path);
  file.resize(0);
  QuantizedFileWriter writer = writer_for(allocation);
  writer.begin(file);
  Progress progress("Rounding weights", inventory.stored_weight_count, Progress::Unit::kItems);
  std::optional<SiteRounder> rounder;
  std::optional<size_t> rounder_site;
  for (size_t index = 0; index < inventory.matrices.size(); ++index) {
    const MatrixFacts& facts = inventory.matrices[index];
    const bool quantized = !allocation.matrices[index].empty();
    const auto append = [&](std::span<const std::byte> run) { writer.append_run(run); };
    if (const std::optional<RoundedMatrix> rounded = quantized ? trained(index) : std::nullopt) {
      pack_runs(algebra.pool, layout_in(allocation, index), *rounded, 0, append);
    } else {
      if (const auto site = quantized ? facts.site : std::nullopt; !rounder || site != rounder_site) {
        rounder.reset();
        rounder.emplace(site ? rounder_for(*site) : SiteRounder(algebra, inventory.sites[0].basis));
        rounder_site = site;
      }
      round_runs(index, allocation.matrices[index], *rounder, append);
    }
    progress.advance(facts.source.view.rows * facts.source.view.columns);
  }
  return writer.finish();
}

}  // namespace zubda
