#include "quantize/allocation.h"

#include <cmath>

#include "store/packed/quantized_file.h"

namespace zubda {
namespace {

using quant::Codebook;

uint64_t panel_cost(const Codebook& book, size_t columns) {
  return round_up(quant::panel_bytes(book.bits, columns), kCacheLineBytes);
}

uint64_t directory_bytes(const RunLayout& layout) {
  uint64_t bytes = 0;
  for (size_t run = 0; run < layout.runs(); ++run) bytes += run_directory_bytes(layout.panels_in_run(run));
  return bytes;
}

/// Matrices that are exact or quantized together.
struct Unit {
  std::vector<size_t> matrices;
  uint64_t exact_bytes = 0;
  uint64_t run_bytes = 0;  ///< What it takes beside its panels, if quantized.
  bool may_round = true;
  bool must_round = false;  ///< A source of 8 bits would grow fourfold as F32.
  bool exact = false;
};

/// Gives each choice a price in divergence per byte, and searches for the price at which they fill the
/// budget.
class Allocator {
 public:
  Allocator(const Inventory& inventory, std::span<const Sensitivity> sensitivities)
      : inventory_(inventory), sensitivities_(sensitivities) {
    for (const FormatId id :
         {FormatId::kT2, FormatId::kT3, FormatId::kT4, FormatId::kQ5, FormatId::kQ6, FormatId::kQ8})
      books_.push_back(&Codebook::of(id));
    for (size_t index = 0; index < inventory.matrices.size(); ++index) {
      const MatrixFacts& facts = inventory.matrices[index];
      const MatrixView& view = facts.source.view;
      Unit& unit = facts.follows ? units_.back() : units_.emplace_back();
      unit.matrices.push_back(index);
      unit.may_round = facts.site.has_value();
      unit.must_round = unit.may_round && facts.is_coded;
      unit.exact_bytes += facts.exact_bytes + facts.exact_layout.runs() * QuantizedFileWriter::kBytesPerRun;
      const RunLayout layout(kQuantizedType, view.rows, view.columns);
      unit.run_bytes += directory_bytes(layout) + layout.runs() * QuantizedFileWriter::kBytesPerRun;
    }
  }

  Allocation fill(uint64_t budget) {
    // Whole matrices turn exact in large steps, and equal panels change together; what that leaves is handed
    // out singly.
    const auto [too_low, lowest] = price_bounds(budget, true);
    const Allocation too_large = at_price(too_low, true);
    at_price(lowest, true);
    Allocation allocation = at_price(price_bounds(budget, false).second, false);
    for (bool grown = true; grown;) grown = widen_panels(allocation, budget);
    std::vector<Unit*> order;
    for (Unit& unit : units_) order.push_back(&unit);
    std::ranges::stable_sort(order, std::greater(), [&](const Unit* unit) {
      return tally(*unit, allocation).second / static_cast<double>(unit->exact_bytes);
    });
    for (Unit* unit : order) {
      const auto [bytes, divergence] = tally(*unit, allocation);
      if (unit->must_round || allocation.bytes - bytes + unit->exact_bytes > budget) continue;
      allocation.bytes += unit->exact_bytes - bytes;
      for (const size_t matrix : unit->matrices) allocation.matrices[matrix].clear();
    }
    for (const Unit& unit : units_) allocation.expected_divergence += tally(unit, allocation).second;
    for (size_t matrix = 0; matrix < allocation.matrices.size(); ++matrix) {
      if (allocation.matrices[matrix].empty() || too_large.matrices[matrix].empty())
        allocation.decisive.insert(matrix);
    }
    return allocation;
  }

 private:
  size_t columns_of(size_t matrix) const { return inventory_.matrices[matrix].source.view.columns; }

  std::pair<uint64_t, double> tally(const Unit& unit, const Allocation& allocation) const {
    if (allocation.matrices[unit.matrices[0]].empty()) return {unit.exact_bytes, 0};
    std::pair<uint64_t, double> total = {unit.run_bytes, 0};
    for (const size_t matrix : unit.matrices) {
      total.second += sensitivities_[matrix].inputs;
      for (size_t panel = 0; panel < allocation.matrices[matrix].size(); ++panel) {
        total.first += panel_cost(*allocation.matrices[matrix][panel], columns_of(matrix));
        total.second +=
            sensitivities_[matrix].panels[panel] * allocation.matrices[matrix][panel]->relative_error;
      }
    }
    return total;
  }

  Allocation at_price(double price, bool choose_exact) {
    Allocation allocation;
    allocation.matrices.resize(inventory_.matrices.size());
    for (Unit& unit : units_) {
      for (size_t i = 0; unit.may_round && i < unit.matrices.size(); ++i) {
        const size_t matrix = unit.matrices[i];
        for (const float sensitivity : sensitivities_[matrix].panels) {
          const auto cost = [&](const Codebook* book) {
            return sensitivity * book->relative_error +
                   price * static_cast<double>(panel_cost(*book, columns_of(matrix)));
          };
          allocation.matrices[matrix].push_back(std::ranges::min(books_, {}, cost));
        }
      }
      const auto [bytes, divergence] = tally(unit, allocation);
      if (choose_exact && !unit.must_round)
        unit.exact =
            price * static_cast<double>(unit.exact_bytes) <= divergence + price * static_cast<double>(bytes);
      for (size_t i = 0; unit.exact && i < unit.matrices.size(); ++i)
        allocation.matrices[unit.matrices[i]].clear();
      allocation.bytes += unit.exact ? unit.exact_bytes : bytes;
    }
    return allocation;
  }

  /// A price at which the budget is just exceeded, and the lowest at which it is not.
  std::pair<double, double> price_bounds(uint64_t budget, bool choose_exact) {
    double low = 1e-40;
    double high = 1e20;
    for (int round = 0; round < 24; ++round) {
      const double middle = std::sqrt(low * high);
      (at_price(middle, choose_exact).bytes <= budget ? high : low) = middle;
    }
    return {low, high};
  }

  /// Moves panels up one format, best value first, while they fit. False if none did.
  bool widen_panels(Allocation& allocation, uint64_t budget) const {
    struct Move {
      double value;
      uint64_t bytes;
      const Codebook** book;
      const Codebook* wider;
    };
    std::vector<Move> moves;
    for (size_t matrix = 0; matrix < allocation.matrices.size(); ++matrix) {
      for (size_t panel = 0; panel < allocation.matrices[matrix].size(); ++panel) {
        const Codebook*& book = allocation.matrices[matrix][panel];
        if (book == books_.back()) continue;
        const Codebook* wider = *std::next(std::ranges::find(books_, book));
        const uint64_t bytes = panel_cost(*wider, columns_of(matrix)) - panel_cost(*book, columns_of(matrix));
        moves.push_back({sensitivities_[matrix].panels[panel] *
                             (book->relative_error - wider->relative_error) / static_cast<double>(bytes),
                         bytes, &book, wider});
      }
    }
    std::ranges::stable_sort(moves, std::greater(), &Move::value);
    const uint64_t before = allocation.bytes;
    for (const Move& move : moves) {
      if (allocation.bytes + move.bytes > budget) continue;
      allocation.bytes += move.bytes;
      *move.book = move.wider;
    }
    return allocation.bytes != before;
  }

  const Inventory& inventory_;
  std::span<const Sensitivity> sensitivities_;
  std::vector<const Codebook*> books_;  ///< One for each width.
  std::vector<Unit> units_;
};

}  // namespace

uint64_t Allocation::bytes_of(const Inventory& inventory, size_t matrix) const {
  const MatrixFacts& facts = inventory.matrices[matrix];
  if (matrices[matrix].empty()) return facts.exact_bytes;
  const MatrixView& view = facts.source.view;
  uint64_t total = directory_bytes({kQuantizedType, view.rows, view.columns});
  for (const Codebook* book : matrices[matrix]) total += panel_cost(*book, view.columns);
  return total;
}

std::map<std::string, uint64_t> Allocation::weights_by_format(const Inventory& inventory) const {
  std::map<std::string, uint64_t> counts;
  for (size_t index = 0; index < matrices.size(); ++index) {
    const MatrixView& view = inventory.matrices[index].source.view;
    if (matrices[index].empty()) counts["exact"] += view.rows * view.columns;
    for (size_t panel = 0; panel < matrices[index].size(); ++panel) {
      counts[std::string(format_of(matrices[index][panel]->id).name)] +=
          std::min(kPanelRows, view.rows - panel * kPanelRows) * view.columns;
    }
  }
  return counts;
}

std::vector<Sensitivity> usual_sensitivities(const Inventory& inventory) {
  // Small models lose about this many nats for each unit of relative error in all their weights.
  constexpr double kUsualTotal = 25;
  std::vector<Sensitivity> all;
  for (const MatrixFacts& facts : inventory.matrices) {
    const auto each = static_cast<float>(kUsualTotal * facts.usual_weight *
                                         static_cast<double>(kPanelRows * facts.source.view.columns) /
                                         static_cast<double>(inventory.weight_count));
    const size_t panels = facts.source.matrix.panels();
    all.push_back({std::vector(panels, each), each * static_cast<float>(panels) *
                                                  static_cast<float>(Codebook::all().back().relative_error)});
  }
  return all;
}

Allocation allocate(const Inventory& inventory, std::span<const Sensitivity> sensitivities, uint64_t bytes) {
  return Allocator(inventory, sensitivities).fill(bytes);
}

}  // namespace zubda
