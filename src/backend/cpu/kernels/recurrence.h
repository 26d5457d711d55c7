#pragma once

#include "backend/cpu/kernel_table.h"
#include "backend/cpu/kernels/vectors.h"

namespace zubda::cpu {

/// Each lane owns a column of the state, so there is no horizontal sum, and the state stays in the L1 cache.
/// One sweep updates it, reads the token's result, and reads what the next token's key recalls.
template <typename Isa, bool kDeltaRule>
void recur(const RecurrenceJob& job) {
  using F32 = typename Isa::F32;
  const size_t width = job.key_width;
  const float* from = job.before;
  float* const to = job.after;
  Column<Isa> recalled = {};
  for (size_t row = 0; kDeltaRule && row < width; ++row) {
    unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
      recalled.part[i] = Isa::fma(load<F32>(from + row * kPanelRows + i * Isa::kLanes),
                                  Isa::broadcast(job.keys[row]), recalled.part[i]);
    });
  }
  for (size_t token = 0; token < job.tokens; ++token, from = to) {
    const float* query = job.queries + token * job.stride;
    const float* key = job.keys + token * job.stride;
    const float* next_key = token + 1 < job.tokens ? key + job.stride : key;
    float* values = job.values + token * kPanelRows;
    const F32 decay = Isa::broadcast(job.decays[token]);
    Column<Isa> update;
    unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
      update.part[i] =
          (load<F32>(values + i * Isa::kLanes) - recalled.part[i] * decay) * job.strengths[token];
    });
    Column<Isa> results = recalled = {};
    for (size_t row = 0; row < width; ++row) {
      const F32 factors[] = {Isa::broadcast(key[row]), Isa::broadcast(query[row]),
                             Isa::broadcast(next_key[row])};
      unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
        const size_t at = row * kPanelRows + i * Isa::kLanes;
        const F32 state = Isa::fma(update.part[i], factors[0], load<F32>(from + at) * decay);
        store(to + at, state);
        results.part[i] = Isa::fma(state, factors[1], results.part[i]);
        if constexpr (kDeltaRule) recalled.part[i] = Isa::fma(state, factors[2], recalled.part[i]);
      });
    }
    store_column<Isa>(values, results);
  }
}

}  // namespace zubda::cpu
