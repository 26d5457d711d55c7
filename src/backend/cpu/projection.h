#pragma once

#include "backend/backend.h"
#include "backend/cpu/workers.h"

namespace zubda::cpu {

void embed(Workers& workers, const Matrix& table, std::span<const int32_t> ids, float scale, Rows out);
ScratchBytes projection_scratch(const Workload& workload);
void project(Workers& workers, std::span<const ProjectionGroup> groups);

}  // namespace zubda::cpu
