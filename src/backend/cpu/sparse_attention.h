#pragma once

#include "backend/backend.h"
#include "backend/cpu/workers.h"

namespace zubda::cpu {

/// Each thread's.
size_t selection_scratch(const Workload& workload);
void select(Workers& workers, Rows queries, Rows weights, const Indexer& indexer,
            std::span<const KvSpan> spans, const Selection& selection);
/// Copies what each query sees into pages of its own, and attends to those. So its time does not grow with
/// the context.
void attend_selected(Workers& workers, Rows queries, const Attention& attention,
                     std::span<const KvSpan> spans, Rows out);

}  // namespace zubda::cpu
