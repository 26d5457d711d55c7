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

/// Adds what SiteSums::add_inputs() would add to the diagonal.
void add_energies(const View& inputs, std::span<const float> token_weights, std::span<float> energies);

/// Sums over the calibration tokens.
class SiteSums {
 public:
  /// Matrices of at most `most_span` rows get row feedback, unless they are experts or tables.
  SiteSums(const Inventory& inventory, const InputSite& site, size_t most_span);

  /// Of the sums that a site would have.
  static uint64_t bytes_for(const Inventory& inventory, const InputSite& site, size_t most_span);
  /// The span for all sites of a layer.
  static size_t span_in(const Inventory& inventory, size_t layer);

  void add_inputs(const Algebra& algebra, const View& inputs, std::span<const float> token_weights);
  /// The gradients at the rows of one of the site's matrices, [tokens][rows].
  void add_gradients(const Algebra& algebra, size_t member, const View& gradients);
  /// The sum of squared gradients at each row of one of the site's matrices.
  std::span<float> row_weights(size_t member) { return row_weights_[member]; }
  /// As if there had also been uncorrelated inputs of this energy.
  void add_to_diagonal(std::span<const float> energies);

  /// Uses the sums up.
  SiteStatistics finish(const Algebra& algebra, size_t calibration_tokens);

 private:
  std::vector<float> diagonal() const;
  /// Of one of the site's matrices, with their columns in its order.
  void for_each_row(size_t member, FunctionRef<void(size_t row, std::span<const float> values)> visit) const;
  void share_out_rows();
  std::vector<float> choose_input_scales() const;
  std::vector<float> factor_span(const Algebra& algebra, size_t index, std::span<const float> scales,
                                 ErrorFeedback& feedback);

  const Inventory& inventory_;
  const InputSite& site_;
  size_t span_;
  size_t tokens_ = 0;
  std::vector<Dense> products_;  ///< By span, the lower triangle.
  std::vector<std::vector<float>> row_weights_;
  std::vector<Dense> row_products_;  ///< By member, the lower triangle; empty without row feedback.
};

}  // namespace zubda
