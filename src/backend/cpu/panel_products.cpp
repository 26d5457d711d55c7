#include "backend/cpu/panel_products.h"

#include <algorithm>
#include <optional>

namespace zubda::cpu {

// [blocks][tokens][kBlockColumns], so that a block's inputs are one stream.
size_t ProductInput::arranged_floats() const {
  return tokens_ <= kFusedTokens ? 0 : kMostTokens * round_up(group_->in.width, kBlockColumns);
}

void ProductInput::arrange(size_t token, float* arranged) const {
  const size_t width = group_->in.width;
  for (size_t column = 0; column < width; column += kBlockColumns) {
    std::copy_n(row(token) + column, std::min(kBlockColumns, width - column),
                arranged + column * tokens_ + token * kBlockColumns);
  }
}

float* ProductInput::multiply(Workers& workers, const float* arranged, std::span<const PanelRef> panels,
                              size_t thread) const {
  float* block =
      workers.own_scratch[thread].at_least<float>(kBlockFloats + kMostPanels * kMostTokens * kPanelRows);
  float* sums = block + kBlockFloats;
  const size_t width = group_->in.width;
  const size_t panel_floats = tokens_ * kPanelRows;
  std::optional<PanelLoan> loans[kMostPanels];
  for (size_t i = 0; i < panels.size(); ++i) loans[i].emplace(panels[i].linear->matrix, panels[i].index);

  if (tokens_ <= kFusedTokens) {
    for (size_t i = 0; i < panels.size(); ++i) {
      const Panel& panel = loans[i]->panel();
      kernels_for(workers, panel)
          .multiply[tokens_ - 1](panel.data, width, row(0), row(tokens_ - 1) - row(0),
                                 sums + i * panel_floats);
    }
  } else {
    const std::byte* resume[kMostPanels] = {};
    // With few tokens decoding is much of the work, and it is faster into a block that leaves the cache room.
    const size_t step = tokens_ <= 24 ? kBlockColumns / 3 : kBlockColumns;
    for (size_t column = 0; column < width; column += step) {
      const size_t count = std::min(step, width - column);
      const float* inputs =
          arranged + column / kBlockColumns * kBlockColumns * tokens_ + column % kBlockColumns;
      for (size_t i = 0; i < panels.size(); ++i) {
        const Panel& panel = loans[i]->panel();
        resume[i] = kernels_for(workers, panel).decode(panel.data, resume[i], count, block);
        workers.kernels.multiply_block(block, count, inputs, tokens_, column > 0, sums + i * panel_floats,
                                       resume[i]);
      }
    }
  }
  for (size_t i = 0; i < panels.size(); ++i) {
    if (panels[i].linear->bias.empty()) continue;
    const float* bias = floats(panels[i].linear->bias) + panels[i].index * kPanelRows;
    for (size_t at = 0; at < panel_floats; ++at) sums[i * panel_floats + at] += bias[at % kPanelRows];
  }
  return sums;
}

}  // namespace zubda::cpu
