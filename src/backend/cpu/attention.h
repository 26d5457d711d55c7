#pragma once

#include "backend/backend.h"
#include "backend/cpu/workers.h"

namespace zubda::cpu {

void store_kv(Workers& workers, Rows keys, Rows values, const KvLayout& layout,
              std::span<const KvSpan> spans);
ScratchBytes attention_scratch(const Workload& workload, size_t threads);
void attend(Workers& workers, Rows queries, const Attention& attention, std::span<const KvSpan> spans,
            Rows out);

}  // namespace zubda::cpu
