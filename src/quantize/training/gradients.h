#pragma once

#include <functional>

#include "backend/backend.h"
#include "quantize/training/algebra.h"

namespace zubda {

/// Adds to `to` the gradient at a norm's input `in`, from that at its output. `in` and `out` are used up.
/// `centred` is false for RMSNorm.
void reverse_norm(const float* gain, bool centred, float epsilon, std::span<float> in, std::span<float> out,
                  float* to);

struct AttentionRecord {
  AttentionRecord(const View& all_keys, const View& all_values)
      : keys(Dense::copy_of(all_keys)),
        values(Dense::copy_of(all_values)),
        key_gradients(keys.rows, keys.columns),
        value_gradients(values.rows, values.columns) {}

  Dense keys;
  Dense values;
  Dense key_gradients;
  Dense value_gradients;
};

/// From the gradient at attention's outputs, adds those at its queries, keys and values. The spans are whole
/// sequences. `add_bias`, if given, adds to a query's scores before they are scaled.
void reverse_attention(
    const Algebra& algebra, const Attention& attention, std::span<const KvSpan> spans, const View& queries,
    const View& outputs, AttentionRecord& record, const View& query_gradients, bool causal = true,
    const std::function<void(std::span<float> scores, size_t head, size_t query)>& add_bias = {});

}  // namespace zubda
