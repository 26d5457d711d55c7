#include "backend/cpu/projection.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/panel_products.h"
#include "formats/quant/codec.h"

namespace zubda::cpu {
namespace {

/// An input, and how the panels that multiply it are shared among tasks.
struct Part {
  ProductInput input;
  std::span<const Projection> projections;
  size_t panels;
  size_t panels_per_task;
  size_t first_task = 0;

  size_t tasks() const { return divide_up(panels, panels_per_task); }
};

void add_parts(const ProjectionGroup& group, std::span<const Projection> projections, size_t groups,
               size_t threads, std::vector<Part>& parts) {
  size_t panels = 0;
  size_t most = kMostPanels;
  for (const Projection& projection : projections) {
    panels += projection.linear->matrix.panels();
    if (projection.factor != nullptr) most = kMostPanels / 2;
  }
  constexpr size_t kWholeTiles = 24;
  const size_t step =
      round_up(divide_up(group.tokens(), divide_up(group.tokens(), kMostTokens)), kWholeTiles);
  // A task takes several panels, if that leaves enough tasks.
  const size_t per_task = std::clamp<size_t>(panels * groups / (threads * (step < 32 ? 32 : 16)), 1, most);
  for (size_t first = 0; first < group.tokens(); first += step) {
    parts.push_back({{group, projections[0].linear->matrix, first, std::min(step, group.tokens() - first)},
                     projections,
                     panels,
                     per_task});
  }
}

std::vector<Part> cut_into_parts(std::span<const ProjectionGroup> groups, size_t threads) {
  std::vector<Part> parts;
  for (const ProjectionGroup& group : groups) {
    for (auto rest = group.projections; group.tokens() != 0 && !rest.empty();) {
      size_t count = 1;
      while (count < rest.size() && share_input(rest[0].linear->matrix, rest[count].linear->matrix)) ++count;
      add_parts(group, rest.first(count), groups.size(), threads, parts);
      rest = rest.subspan(count);
    }
  }
  return parts;
}

void deliver(const float* __restrict sums, size_t count, const Projection& projection,
             float* __restrict out) {
  const float scale = projection.scale;
  if (projection.accumulate) {
    for (size_t row = 0; row < count; ++row) out[row] += sums[row] * scale;
  } else {
    for (size_t row = 0; row < count; ++row) out[row] = sums[row] * scale;
  }
}

void run_task(Workers& workers, const Part& part, size_t task, const float* arranged, size_t thread) {
  const ProductInput& input = part.input;
  PanelRef panels[kMostPanels];
  const Projection* owners[kMostPanels];  // Null for a factor, which follows the panel that it multiplies.
  size_t count = 0;
  for (size_t number = task * part.panels_per_task;
       number < std::min(part.panels, (task + 1) * part.panels_per_task); ++number) {
    const Projection* projection = part.projections.data();
    size_t index = number;
    for (; index >= projection->linear->matrix.panels(); ++projection)
      index -= projection->linear->matrix.panels();
    owners[count] = projection;
    panels[count++] = {projection->linear, index};
    if (projection->factor == nullptr) continue;
    owners[count] = nullptr;
    panels[count++] = {projection->factor, index};
  }

  const size_t panel_floats = input.tokens() * kPanelRows;
  float* sums = input.multiply(workers, arranged, {panels, count}, thread);
  for (size_t i = 0; i < count; ++i) {
    if (owners[i] == nullptr || (owners[i]->activation == Activation::kNone && owners[i]->factor == nullptr))
      continue;
    float* values = sums + i * panel_floats;
    workers.kernels.activate(owners[i]->activation, values,
                             owners[i]->factor != nullptr ? values + panel_floats : nullptr, panel_floats);
  }
  for (size_t token = 0; token < input.tokens(); ++token) {
    for (size_t i = 0; i < count; ++i) {
      if (owners[i] == nullptr) continue;
      const size_t first = panels[i].index * kPanelRows;
      const size_t rows = panels[i].linear->matrix.rows - first;
      const float* from = sums + i * panel_floats + token * kPanelRows;
      float* to = row_of(owners[i]->out, input.first() + token) + first;
      rows >= kPanelRows ? deliver(from, kPanelRows, *owners[i], to) : deliver(from, rows, *owners[i], to);
    }
  }
}

/// All threads work on one part at a time, and share its arranged input.
void run_in_turn(Workers& workers, std::span<const Part> parts) {
  for (const Part& part : parts) {
    float* arranged = nullptr;
    if (const size_t floats = part.input.arranged_floats(); floats != 0) {
      arranged = workers.shared_scratch.at_least<float>(floats);
      workers.for_each(part.input.tokens(), part.input.width(),
                       [&](size_t token) { part.input.arrange(workers.kernels, token, arranged); });
    }
    workers.pool.run(part.tasks(),
                     [&](size_t task, size_t thread) { run_task(workers, part, task, arranged, thread); });
  }
}

/// One parallel region for all parts. A thread arranges an input when it comes to it, so that stays in its
/// own cache.
void run_together(Workers& workers, std::span<Part> parts) {
  size_t tasks = 0;
  for (Part& part : parts) part.first_task = std::exchange(tasks, tasks + part.tasks());
  std::vector<const Part*> arranged_part(workers.pool.size());
  workers.pool.run(tasks, [&](size_t task, size_t thread) {
    const Part& part = std::ranges::upper_bound(parts, task, {}, &Part::first_task)[-1];
    float* arranged = nullptr;
    if (const size_t floats = part.input.arranged_floats(); floats != 0) {
      arranged = workers.own_inputs[thread].at_least<float>(floats);
      for (size_t token = 0; arranged_part[thread] != &part && token < part.input.tokens(); ++token)
        part.input.arrange(workers.kernels, token, arranged);
      arranged_part[thread] = &part;
    }
    run_task(workers, part, task - part.first_task, arranged, thread);
  });
}

void look_up(const Workers& workers, const Matrix& table, size_t row, float* block, float* out) {
  const PanelLoan loan(table, row / kPanelRows);
  if (table.layout.quantized()) {
    quant::decode_row(quant::Codebook::with_bits(format_of(loan.panel().format).quantized_bits),
                      loan.panel().data, row % kPanelRows, {out, table.columns});
    for (size_t i = 0; !table.input_scales.empty() && i < table.columns; ++i)
      out[i] *= floats(table.input_scales)[i];
    return;
  }
  const std::byte* resume = nullptr;
  for (size_t column = 0; column < table.columns; column += kBlockColumns) {
    const size_t count = std::min(kBlockColumns, table.columns - column);
    resume = kernels_for(workers, loan.panel()).decode(loan.panel().data, resume, count, block);
    for (size_t i = 0; i < count; ++i) out[column + i] = block[i * kPanelRows + row % kPanelRows];
  }
}

}  // namespace

void embed(Workers& workers, const Matrix& table, std::span<const int32_t> ids, float scale, Rows out) {
  workers.pool.run(ids.size(), [&](size_t token, size_t thread) {
    float* to = row_of(out, token);
    look_up(workers, table, ids[token], workers.own_scratch[thread].at_least<float>(kBlockFloats), to);
    for (size_t i = 0; scale != 1 && i < table.columns; ++i) to[i] *= scale;
  });
}

void project(Workers& workers, std::span<const ProjectionGroup> groups) {
  std::vector<Part> parts = cut_into_parts(groups, workers.pool.size());
  groups.size() == 1 ? run_in_turn(workers, parts) : run_together(workers, parts);
}

}  // namespace zubda::cpu
