#pragma once

#include "backend/backend.h"
#include "backend/cpu/workers.h"

namespace zubda::cpu {

void convolve(Workers& workers, Rows rows, const Convolution& convolution, std::span<const KvSpan> spans);
void recur(Workers& workers, const RecurrenceRows& rows, const Recurrence& recurrence,
           std::span<const KvSpan> spans);

}  // namespace zubda::cpu
