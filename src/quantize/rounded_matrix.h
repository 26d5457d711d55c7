#pragma once

#include "formats/quant/rounding.h"
#include "quantize/site_statistics.h"

namespace zubda {

/// A quantized matrix before its codes are packed.
struct RoundedMatrix {
  RoundedMatrix(size_t row_count, size_t column_count, std::vector<const quant::Codebook*> formats)
      : rows(row_count),
        columns(column_count),
        groups_per_panel(quant::groups_in(columns)),
        books(std::move(formats)),
        row_scales(books.size() * kPanelRows),
        groups(books.size() * groups_per_panel) {}

  /// Its rotated weights.
  void decode_group(size_t panel, size_t index, quant::GroupValues& out) const;
  /// Writes one run of a layout to `out`, and returns its length. This matrix is the layout's from
  /// `first_panel` on.
  size_t pack_run(const RunLayout& layout, size_t first_panel, size_t run, std::byte* out) const;

  size_t rows;
  size_t columns;
  size_t groups_per_panel;
  std::vector<const quant::Codebook*> books;  ///< By panel.
  std::vector<float> row_scales;
  std::vector<quant::Group> groups;  ///< [panels][groups]
  /// If wanted: the rotated weights as they were just before rounding, laid out like `groups`.
  std::vector<float> unrounded;
};

/// How a format rounds a matrix, by panels and groups. Different panels may be rounded at the same time.
class GroupRounding {
 public:
  virtual ~GroupRounding() = default;

  /// Before a panel's groups, which come from the last to the first. `weights` is [padded columns][32].
  virtual void begin(size_t panel, const View& weights) = 0;
  /// `targets` are the weights with what later groups have passed on, and may be changed. `feedback` may be
  /// null.
  virtual void round(size_t panel, size_t group, const quant::GroupValues& weights,
                     const quant::Feedback* feedback, quant::GroupValues& targets,
                     quant::GroupValues& rounded) = 0;
};

/// Rounds the matrices of one site.
class SiteRounder {
 public:
  /// With no statistics.
  SiteRounder(const Algebra& algebra, const InputBasis& basis) : algebra_(algebra), basis_(basis) {}
  /// Each error is made up for by the columns that are still to be rounded, as in GPTQ.
  SiteRounder(const Algebra& algebra, const InputBasis& basis, std::span<const float> input_scales,
              ErrorFeedback feedback);

  /// Whether a matrix's rows make up for each other, so that it cannot be rounded in pieces.
  bool ties_rows_of(size_t matrix) const { return rows_.contains(matrix); }
  /// `instead` may give other weights than the source's own.
  void round(const LoadedMatrix& source, GroupRounding& format, const View& instead = {}) const;
  /// In our own formats.
  RoundedMatrix round(const LoadedMatrix& source, std::vector<const quant::Codebook*> books,
                      bool keep_unrounded, const View& instead = {}) const;

 private:
  /// [padded columns][the panels' rows], in the site's basis.
  Dense read_panels(MatrixReader& reader, const MatrixView& view, const View& instead,
                    std::span<const size_t> panels) const;
  /// Subtracts the rounded weights from `remainders`, unless that is empty.
  void round_panels(const View& weights, std::span<const size_t> panels, GroupRounding& format,
                    const View& remainders) const;

  const Algebra& algebra_;
  const InputBasis& basis_;
  std::span<const float> input_scales_;
  size_t span_ = 0;
  std::vector<Dense> transfers_;        ///< By span: L, transposed.
  std::vector<quant::Feedback> inner_;  ///< By group.
  std::map<size_t, RowFeedback> rows_;  ///< By matrix.
};

}  // namespace zubda
