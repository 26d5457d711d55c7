#pragma once

#include "quantize/inventory.h"
#include "quantize/row_feedback.h"
#include "quantize/work_cache.h"

// To second order, an error e in a row of weights adds share * e H e^T / 2 to the KL divergence. H sums the
// products of the site's inputs, each token weighted by its gradient, and `share` is the row's part
// of that gradient.

namespace zubda {

/// What rounding a matrix is expected to add to the KL divergence.
struct Sensitivity {
  std::vector<float> panels;  ///< Times a format's relative error.
  float inputs = 0;           ///< From rounding its inputs, in any format.
};

/// H, of the scaled and rotated inputs, as L D L^T. Errors are fed forward only within spans of columns.
struct ErrorFeedback {
  void put_into(Record& record) const;
  static ErrorFeedback take_from(Record& record);

  std::vector<float> importance;             ///< D, by padded column.
  std::vector<std::vector<uint16_t>> lower;  ///< By span: L below its diagonal, row by row, as F16.
  size_t span = 0;
  std::map<size_t, RowFeedback> rows;  ///< By matrix, for those that have it.
};

struct SiteStatistics {
  std::vector<float> input_scales;  ///< Exact in BF16.
  ErrorFeedback feedback;
  std::vector<Sensitivity> matrices;
};

/// Sums over the calibration tokens.
class SiteSums {
 public:
  /// Matrices of at most `most_span` rows get row feedback, unless they are experts or tables.
  SiteSums(const Inventory& inventory, const InputSite& site, size_t most_span);

  void add_inputs(const Algebra& algebra, const View& inputs, std::span<const float> token_weights);
  /// The gradients at the rows of one of the site's matrices, [tokens][rows].
  void add_gradients(const Algebra& algebra, size_t member, const View& gradients);
  /// The sum of squared gradients at each row of one of the site's matrices.
  std::span<float> row_weights(size_t member) { return row_weights_[member]; }
  std::vector<float> diagonal() const;
  /// As if there had also been uncorrelated inputs of this energy.
  void add_to_diagonal(std::span<const float> energies);

  /// `weights` are the site's matrices. Uses the sums up.
  SiteStatistics finish(const Algebra& algebra, std::span<const View> weights, size_t calibration_tokens);

 private:
  void share_out_rows();
  std::vector<float> choose_input_scales(std::span<const View> weights) const;
  std::vector<float> factor_span(const Algebra& algebra, size_t index, std::span<const float> scales,
                                 ErrorFeedback& feedback);

  const InputSite& site_;
  size_t span_;
  size_t tokens_ = 0;
  std::vector<Dense> products_;  ///< By span, the lower triangle.
  std::vector<std::vector<float>> row_weights_;
  std::vector<Dense> row_products_;  ///< By member, the lower triangle; empty without row feedback.
};

}  // namespace zubda
