#pragma once

#include <cstdint>
#include <vector>

#include "text/tokenizer/merge_table.h"

namespace zubda::tokenization {

/// Applies merges to a run of tokens: always the lowest rank, and of equal ranks the leftmost.
/// It keeps its buffers from run to run, so one serves a whole text, on one thread.
///
/// Candidates wait in a heap. In a run with more tokens than the table has merges they wait in one bucket
/// for each rank instead, and only those of a rank already reached enter the heap. That keeps the heap
/// small and makes each rank one pass from left to right, whatever the length of the run.
class Merger {
 public:
  explicit Merger(const MergeTable& table) : table_(table) {}

  void add(TokenId id);
  /// Merges what was added, appends the result to `out`, and starts a new run.
  void flush(std::vector<TokenId>& out);

 private:
  static constexpr uint32_t kNowhere = UINT32_MAX;

  /// A node of a list that is linked by position.
  struct Symbol {
    TokenId id;
    uint32_t previous;
    uint32_t next;
    Rank rank;  ///< Of its merge with the next. A candidate with another rank is out of date.
  };

  void propose(uint32_t position);
  void merge(Rank rank, uint32_t position);
  void drain_heap();
  void drain_buckets();

  const MergeTable& table_;
  std::vector<Symbol> symbols_;
  std::vector<uint64_t> heap_;                  ///< rank << 32 | position, least on top.
  std::vector<std::vector<uint32_t>> buckets_;  ///< Positions, by rank.
  Rank first_bucket_ = kNoMerge;                ///< Lower ranks go to the heap.
};

}  // namespace zubda::tokenization
