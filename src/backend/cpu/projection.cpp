#include "backend/cpu/projection.h"

#include <algorithm>
#include <optional>

namespace zubda::cpu {
namespace {

/// Longer inputs are split, so that their blocks stay in the L2 cache while several panels pass over them.
constexpr size_t kMostTokens = 264;
/// Panels that a task multiplies together.
constexpr size_t kMostPanels = 4;
constexpr size_t kBlockFloats = kBlockColumns * kPanelRows;

const FormatKernels& kernels_for(const Workers& workers, const Panel& panel) {
  return workers.kernels.formats[static_cast<size_t>(panel.format)];
}

struct PanelRef {
  const Projection* projection;
  size_t index;
};

/// Some rows of activations, ready to be multiplied by panels on any thread.
class Input {
 public:
  Input(Workers& workers, Rows in, size_t first, size_t count)
      : workers_(workers), rows_(in.slice(first, count)), first_(first) {
    if (fused()) return;
    // [blocks][tokens][kBlockColumns], so that a block's inputs are one stream.
    blocked_ = workers.shared_scratch.at_least<float>(kMostTokens * round_up(in.width, kBlockColumns));
    workers.for_each(count, in.width, [&](size_t token) {
      for (size_t column = 0; column < in.width; column += kBlockColumns) {
        std::copy_n(row_of(rows_, token) + column, std::min(kBlockColumns, in.width - column),
                    blocked_ + column * count + token * kBlockColumns);
      }
    });
  }

  size_t tokens() const { return rows_.count; }
  bool fused() const { return tokens() <= kFusedTokens; }
  float* output(const PanelRef& panel, size_t token) const {
    return row_of(panel.projection->out, first_ + token) + panel.index * kPanelRows;
  }

  /// How many of `panels` each task should take: several if the input is large, and if that leaves enough
  /// tasks.
  size_t panels_per_task(size_t panels) const {
    if (tokens() < 32) return 1;
    return std::clamp<size_t>(panels / (workers_.pool.size() * 16), 1, kMostPanels);
  }

  /// The products with their biases, [panels][tokens][32], in this thread's scratch.
  float* multiply(std::span<const PanelRef> panels, size_t thread) const {
    float* block =
        workers_.own_scratch[thread].at_least<float>(kBlockFloats + kMostPanels * kMostTokens * kPanelRows);
    float* sums = block + kBlockFloats;
    const size_t panel_floats = tokens() * kPanelRows;
    std::optional<PanelLoan> loans[kMostPanels];
    for (size_t i = 0; i < panels.size(); ++i)
      loans[i].emplace(*panels[i].projection->matrix, panels[i].index);

    if (fused()) {
      for (size_t i = 0; i < panels.size(); ++i) {
        const Panel& panel = loans[i]->panel();
        kernels_for(workers_, panel)
            .multiply[tokens() - 1](panel.data, rows_.width, row_of(rows_, 0), rows_.stride(),
                                    sums + i * panel_floats);
      }
    } else {
      const std::byte* resume[kMostPanels] = {};
      // With few tokens decoding is much of the work, and it is faster into a block that leaves the cache
      // room.
      const size_t step = tokens() <= 24 ? kBlockColumns / 3 : kBlockColumns;
      for (size_t column = 0; column < rows_.width; column += step) {
        const size_t count = std::min(step, rows_.width - column);
        const float* inputs =
            blocked_ + column / kBlockColumns * kBlockColumns * tokens() + column % kBlockColumns;
        for (size_t i = 0; i < panels.size(); ++i) {
          const Panel& panel = loans[i]->panel();
          resume[i] = kernels_for(workers_, panel).decode(panel.data, resume[i], count, block);
          workers_.kernels.multiply_block(block, count, inputs, tokens(), column > 0, sums + i * panel_floats,
                                          resume[i]);
        }
      }
    }
    for (size_t i = 0; i < panels.size(); ++i) add_bias(panels[i], sums + i * panel_floats);
    return sums;
  }

 private:
  void add_bias(const PanelRef& panel, float* sums) const {
    if (panel.projection->bias.empty()) return;
    const float* bias = floats(panel.projection->bias) + panel.index * kPanelRows;
    for (size_t i = 0; i < tokens() * kPanelRows; ++i) sums[i] += bias[i % kPanelRows];
  }

  Workers& workers_;
  Rows rows_;
  size_t first_;
  float* blocked_ = nullptr;
};

void for_each_part(Workers& workers, Rows in, FunctionRef<void(const Input&)> body) {
  if (in.count == 0) return;
  constexpr size_t kWholeTiles = 6;
  const size_t part = round_up(divide_up(in.count, divide_up(in.count, kMostTokens)), kWholeTiles);
  for (size_t first = 0; first < in.count; first += part)
    body(Input(workers, in, first, std::min(part, in.count - first)));
}

void deliver(const float* __restrict sums, bool accumulate, float* __restrict out) {
  if (accumulate) {
    for (size_t row = 0; row < kPanelRows; ++row) out[row] += sums[row];
  } else {
    std::memcpy(out, sums, kPanelRows * sizeof(float));
  }
}

}  // namespace

void embed(Workers& workers, const Matrix& table, std::span<const int32_t> ids, Rows out) {
  workers.pool.run(ids.size(), [&](size_t token, size_t thread) {
    float* block = workers.own_scratch[thread].at_least<float>(kBlockFloats);
    const PanelLoan loan(table, ids[token] / kPanelRows);
    const std::byte* resume = nullptr;
    for (size_t column = 0; column < table.columns(); column += kBlockColumns) {
      const size_t count = std::min(kBlockColumns, table.columns() - column);
      resume = kernels_for(workers, loan.panel()).decode(loan.panel().data, resume, count, block);
      float* to = row_of(out, token) + column;
      for (size_t i = 0; i < count; ++i) to[i] = block[i * kPanelRows + ids[token] % kPanelRows];
    }
  });
}

void project(Workers& workers, Rows in, std::span<const Projection> projections) {
  size_t total = 0;
  for (const Projection& projection : projections) total += projection.matrix->layout.panels();
  const auto locate = [&](size_t index) {
    const Projection* projection = projections.data();
    for (; index >= projection->matrix->layout.panels(); ++projection)
      index -= projection->matrix->layout.panels();
    return PanelRef{projection, index};
  };
  for_each_part(workers, in, [&](const Input& input) {
    const size_t per_task = input.panels_per_task(total);
    workers.pool.run(divide_up(total, per_task), [&](size_t task, size_t thread) {
      const size_t count = std::min(per_task, total - task * per_task);
      PanelRef panels[kMostPanels];
      for (size_t i = 0; i < count; ++i) panels[i] = locate(task * per_task + i);
      const float* sums = input.multiply({panels, count}, thread);
      for (size_t token = 0; token < input.tokens(); ++token) {
        for (size_t i = 0; i < count; ++i) {
          deliver(sums + (i * input.tokens() + token) * kPanelRows, panels[i].projection->accumulate,
                  input.output(panels[i], token));
        }
      }
    });
  });
}

void project_gated(Workers& workers, Rows in, const Projection& gate, const Projection& up) {
  for_each_part(workers, in, [&](const Input& input) {
    workers.pool.run(gate.matrix->layout.panels(), [&](size_t index, size_t thread) {
      const PanelRef panels[] = {{&gate, index}, {&up, index}};
      float* sums = input.multiply(panels, thread);
      const size_t count = input.tokens() * kPanelRows;
      workers.kernels.silu_gate(sums, sums + count, count, sums);
      for (size_t token = 0; token < input.tokens(); ++token) {
        deliver(sums + token * kPanelRows, false, input.output(panels[0], token));
      }
    });
  });
}

}  // namespace zubda::cpu
