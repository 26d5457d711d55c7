#pragma once

#include <string_view>
#include <vector>

#include "backend/cpu/kernel_table.h"

namespace zubda::cpu {

struct InstructionSet {
  std::string_view name;
  const KernelTable* kernels;  ///< Null if this CPU cannot run it.
};

/// Every set that Zubda knows, fastest first.
const std::vector<InstructionSet>& instruction_sets();

/// The named set, or for "auto" the fastest that this CPU runs.
InstructionSet choose_instruction_set(std::string_view name);

}  // namespace zubda::cpu
