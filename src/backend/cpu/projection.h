#pragma once

#include "backend/backend.h"
#include "backend/cpu/workers.h"

namespace zubda::cpu {

void embed(Workers& workers, const Matrix& table, std::span<const int32_t> ids, Rows out);
void project(Workers& workers, Rows in, std::span<const Projection> projections);
void project_gated(Workers& workers, Rows in, const Projection& gate, const Projection& up);

}  // namespace zubda::cpu
