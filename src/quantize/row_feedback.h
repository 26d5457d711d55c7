#pragma once

#include <algorithm>

#include "formats/format.h"
#include "quantize/training/algebra.h"

namespace zubda {

/// A matrix's panels, dealt out to turns. Neighbours, such as the panels of one attention head, have the most
/// in common, and so get different turns. A panel's place counts through the turns.
class Turns {
 public:
  /// Unless `several`, all are in one turn.
  Turns(size_t panels, bool several);

  size_t count() const { return count_; }
  /// Also for one past the last turn.
  size_t first_place(size_t turn) const {
    return turn * (panels_ / count_) + std::min(turn, panels_ % count_);
  }
  size_t place_of(size_t panel) const { return first_place(panel % count_) + panel / count_; }
  size_t panel_at(size_t turn, size_t place) const { return (place - first_place(turn)) * count_ + turn; }

 private:
  size_t panels_;
  size_t count_;
};

/// The rest of the model feels some directions of a matrix's output far more than others. So its rows are
/// rounded in turns, from the last, and each turn makes up for the errors of those before it.
struct RowFeedback {
  /// `products` is the lower triangle of G^T G, for the gradients G at the rows of `tokens` tokens.
  /// Multiplies each row's weight by the share of its error that cannot be made up for.
  static RowFeedback from_gradients(const Algebra& algebra, const View& products, size_t tokens,
                                    std::span<float> row_weights);

  /// [the rows of all later turns][this turn's rows], in order of place: a row's target gains these multiples
  /// of the later turns' errors.
  Dense transfers(const Turns& turns, size_t turn) const;

  std::vector<std::vector<uint16_t>> by_turn;  ///< As F16. Empty for a matrix without this feedback.
};

}  // namespace zubda
