#include "backend/cpu/attention.h"

#include <algorithm>
#include <limits>

namespace zubda::cpu {
namespace {

/// Queries that share one pass over a head's cache.
constexpr size_t kUnitQueries = 8 * kSegmentQueries;

/// Some queries of one sequence and one KV head. They are numbered token by token, and within a token by
/// the query heads that share the KV head.
struct Unit {
  const KvSpan* span;
  size_t head;
  size_t first_query;
  size_t queries;
};

/// The attention of some queries over some of their keys.
struct Partial {
  static size_t floats_for(size_t queries, size_t width) {
    return queries * width + round_up(2 * queries, kPanelRows);
  }
  Partial(float* memory, size_t queries, size_t width)
      : sums(memory), states(reinterpret_cast<SoftmaxState*>(memory + queries * width)) {}

  float* sums;  ///< [queries][width]
  SoftmaxState* states;
};

class AttentionRun {
 public:
  AttentionRun(Workers& workers, Rows queries, const Attention& attention, std::span<const KvSpan> spans,
               Rows out)
      : workers_(workers),
        queries_(queries),
        out_(out),
        layout_(attention.layout),
        scale_(attention.scale),
        group_(attention.query_heads / layout_.heads),
        width_(layout_.padded_value_width()) {
    for (const KvSpan& span : spans) {
      for (size_t head = 0; head < layout_.heads; ++head) {
        for (size_t first = 0; first < span.rows * group_; first += kUnitQueries) {
          units_.push_back({&span, head, first, std::min(kUnitQueries, span.rows * group_ - first)});
        }
      }
    }
  }

  void run() {
    // With few units, as in decoding, threads share out segments instead. The merges stay in position order.
    const bool few = units_.size() < 8 * workers_.pool.size() && workers_.pool.size() > 1;
    const auto short_and_long = [&](const Unit& unit) {
      return unit.queries <= 2 * kSegmentQueries && segments(unit) > 1;
    };
    const auto is_short = [](const Unit& unit) { return unit.queries <= 2 * kSegmentQueries; };
    if (few && std::ranges::all_of(units_, is_short) && std::ranges::any_of(units_, short_and_long)) {
      run_by_segment();
    } else {
      run_by_unit();
    }
  }

 private:
  struct Scratch {
    float* queries;
    Partial segment;
    Partial total;
  };

  size_t position(const Unit& unit, size_t query) const {
    return unit.span->first_position + (unit.first_query + query) / group_;
  }
  size_t segments(const Unit& unit) const { return position(unit, unit.queries - 1) / kSegmentPositions + 1; }

  /// A query's place in activations whose heads are `head_width` wide.
  float* place(const Rows& rows, size_t head_width, const Unit& unit, size_t query) const {
    const size_t number = unit.first_query + query;
    return row_of(rows, unit.span->first_row + number / group_) +
           (unit.head * group_ + number % group_) * head_width;
  }

  Scratch scratch(size_t thread) const {
    const size_t partial = Partial::floats_for(kUnitQueries, width_);
    float* memory =
        workers_.own_scratch[thread].at_least<float>(2 * partial + kUnitQueries * layout_.key_width);
    return {memory + 2 * partial, {memory, kUnitQueries, width_}, {memory + partial, kUnitQueries, width_}};
  }

  void scale_queries(const Unit& unit, float* to) const {
    for (size_t query = 0; query < unit.queries; ++query) {
      const float* from = place(queries_, layout_.key_width, unit, query);
      for (size_t i = 0; i < layout_.key_width; ++i) *to++ = from[i] * scale_;
    }
  }

  /// The first of a unit's queries that sees any of a segment.
  size_t first_seeing(const Unit& unit, size_t segment) const {
    size_t query = 0;
    while (position(unit, query) < segment * kSegmentPositions) ++query;
    return query;
  }

  void attend_segment(const Unit& unit, size_t segment, const float* queries, const Partial& result) const {
    const std::span<const Buffer> pages = unit.span->pages;
    const auto keys_of = [&](size_t page) -> const std::byte* {
      return address(pages[std::min(page, pages.size() - 1)]) + unit.head * layout_.head_bytes();
    };
    KeyRange visible[kSegmentQueries];
    SegmentJob job{};
    job.visible = visible;
    job.key_width = layout_.key_width;
    job.value_width = width_;
    for (size_t page = 0; page < kSegmentPages; ++page) {
      job.keys[page] = keys_of(segment * kSegmentPages + page);
      job.values[page] = job.keys[page] + layout_.head_key_bytes();
    }
    job.upcoming = segment + 1 < segments(unit) ? keys_of((segment + 1) * kSegmentPages)
                                                : keys_of(0) + layout_.head_bytes();

    for (size_t first = first_seeing(unit, segment); first < unit.queries; first += kSegmentQueries) {
      job.count = std::min(kSegmentQueries, unit.queries - first);
      for (size_t i = 0; i < job.count; ++i) {
        const size_t end = position(unit, first + i) + 1 - segment * kSegmentPositions;
        visible[i] = {0, static_cast<uint32_t>(std::min(end, kSegmentPositions))};
      }
      job.queries = queries + first * layout_.key_width;
      job.sums = result.sums + first * width_;
      job.states = result.states + first;
      workers_.kernels.attend_segment[static_cast<size_t>(layout_.type)](job);
    }
  }

  /// Merges the segments that `partial_of` gives, in order, and writes the unit's results.
  void merge(const Unit& unit, const Partial& total, FunctionRef<Partial(size_t segment)> partial_of) const {
    std::fill_n(total.sums, unit.queries * width_, 0.0F);
    std::fill_n(total.states, unit.queries, SoftmaxState{-std::numeric_limits<float>::infinity(), 0});
    for (size_t segment = 0; segment < segments(unit); ++segment) {
      const Partial partial = partial_of(segment);
      for (size_t query = first_seeing(unit, segment); query < unit.queries; ++query) {
        workers_.kernels.merge_segment(partial.sums + query * width_, partial.states[query], width_,
                                       total.sums + query * width_, total.states[query]);
      }
    }
    for (size_t query = 0; query < unit.queries; ++query) {
      float* to = place(out_, layout_.value_width, unit, query);
      const float scale = 1 / total.states[query].mass;
      for (size_t i = 0; i < layout_.value_width; ++i) to[i] = total.sums[query * width_ + i] * scale;
    }
  }

  void run_by_unit() {
    workers_.pool.run(units_.size(), [&](size_t index, size_t thread) {
      const Unit& unit = units_[index];
      const Scratch own = scratch(thread);
      scale_queries(unit, own.queries);
      merge(unit, own.total, [&](size_t segment) {
        attend_segment(unit, segment, own.queries, own.segment);
        return own.segment;
      });
    });
  }

  void run_by_segment() {
    std::vector<size_t> first_task = {0};  // By unit.
    size_t queries = 0;
    for (const Unit& unit : units_) {
      first_task.push_back(first_task.back() + segments(unit));
      queries = std::max(queries, unit.queries);
    }
    const size_t floats = Partial::floats_for(queries, width_);
    float* memory = workers_.shared_scratch.at_least<float>(std::bit_ceil(first_task.back()) * floats);
    const auto partial_of = [&](size_t task) { return Partial(memory + task * floats, queries, width_); };

    workers_.pool.run(first_task.back(), [&](size_t task, size_t thread) {
      const size_t index = std::ranges::upper_bound(first_task, task) - first_task.begin() - 1;
      float* scaled = scratch(thread).queries;
      scale_queries(units_[index], scaled);
      attend_segment(units_[index], task - first_task[index], scaled, partial_of(task));
    });
    workers_.pool.run(units_.size(), [&](size_t index, size_t thread) {
      merge(units_[index], scratch(thread).total,
            [&](size_t segment) { return partial_of(first_task[index] + segment); });
    });
  }

  Workers& workers_;
  Rows queries_;
  Rows out_;
  KvLayout layout_;
  float scale_;
  size_t group_;  ///< Query heads for each KV head.
  size_t width_;  ///< Of a padded value.
  std::vector<Unit> units_;
};

}  // namespace

void attend(Workers& workers, Rows queries, const Attention& attention, std::span<const KvSpan> spans,
            Rows out) {
  AttentionRun(workers, queries, attention, spans, out).run();
}

}  // namespace zubda::cpu
