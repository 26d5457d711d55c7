#pragma once

#include <cstddef>

#include "formats/run.h"

namespace zubda {

class WeightSource;

/// A handle to a weight matrix, [rows][columns], wherever its runs are.
struct Matrix {
  WeightSource* source = nullptr;
  size_t first_run = 0;  ///< Its runs are numbered consecutively.
  RunLayout layout;

  size_t rows() const { return layout.rows; }
  size_t columns() const { return layout.columns; }
};

/// Lends runs of panels. Resident and paged weights differ only behind this interface. Thread-safe.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  /// Waits until the run is in memory. It stays there until each borrow has been given back.
  virtual const std::byte* borrow(size_t run) = 0;
  virtual void give_back(size_t run) = 0;
  /// Says that a matrix will be borrowed soon. Announcements come in the order of use.
  virtual void announce(const Matrix& matrix) = 0;
};

/// One panel of a matrix, borrowed for as long as this lives.
class PanelLoan {
 public:
  PanelLoan(const Matrix& matrix, size_t panel)
      : source_(*matrix.source),
        run_(matrix.first_run + panel / matrix.layout.panels_per_run),
        panel_(panel_in_run(source_.borrow(run_), panel % matrix.layout.panels_per_run)) {}
  PanelLoan(const PanelLoan&) = delete;
  PanelLoan& operator=(const PanelLoan&) = delete;
  ~PanelLoan() { source_.give_back(run_); }

  const Panel& panel() const { return panel_; }

 private:
  WeightSource& source_;
  size_t run_;
  Panel panel_;
};

}  // namespace zubda
