#include "backend/cpu/instruction_sets.h"

#include <string>

#include "base/error.h"

namespace zubda::cpu {

const KernelTable& avx512_kernels();
const KernelTable& avx2_kernels();
const KernelTable& neon_kernels();
const KernelTable& portable_kernels();

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets = [] {
    InstructionSet avx512 = {"avx512", nullptr};
    InstructionSet avx2 = {"avx2", nullptr};
    InstructionSet neon = {"neon", nullptr};
#if defined(__x86_64__)
    // F16C is older than AVX2 on every line of CPUs, and Clang 14 cannot ask for it.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) avx2.kernels = &avx2_kernels();
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) {
      avx512.kernels = &avx512_kernels();
    }
#elif defined(__aarch64__)
    neon.kernels = &neon_kernels();
#endif
    return std::vector<InstructionSet>{avx512, avx2, neon, {"portable", &portable_kernels()}};
  }();
  return sets;
}

InstructionSet choose_instruction_set(std::string_view name) {
  std::string usable = "auto";
  bool known = false;
  for (const InstructionSet& set : instruction_sets()) {
    known = known || set.name == name;
    if (set.kernels == nullptr) continue;
    if (name == "auto" || name == set.name) return set;
    usable += fmt::format(", {}", set.name);
  }
  if (known) fail("--isa {}: this CPU cannot run it; use one of {}", name, usable);
  fail_usage("--isa {} is not an instruction set; use one of {}", quote(name), usable);
}

}  // namespace zubda::cpu
