#include "backend/cpu/instruction_sets.h"

#include <string>

#include "base/error.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace zubda::cpu {

// `dot` is whether to use an instruction for dot products of bytes.
const KernelTable& avx512_kernels(bool dot);
const KernelTable& avx2_kernels(bool dot);
const KernelTable& neon_kernels(bool dot);
const KernelTable& portable_kernels();

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets = [] {
    std::vector<InstructionSet> all = {{"avx512", nullptr},
                                       {"avx512-nodot", nullptr},
                                       {"avx2", nullptr},
                                       {"avx2-nodot", nullptr},
                                       {"neon", nullptr},
                                       {"neon-nodot", nullptr},
                                       {"portable", &portable_kernels()}};
    [[maybe_unused]] const auto offer = [&](size_t index, const KernelTable& (*kernels)(bool), bool has_dot) {
      all[index].kernels = &kernels(has_dot);
      all[index + 1].kernels = &kernels(false);
    };
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) {
      offer(0, avx512_kernels, __builtin_cpu_supports("avx512vnni"));
    }
    // Clang 14 cannot ask for AVX-VNNI by name, nor for F16C, which is older than AVX2 on every line of CPUs.
    unsigned features[4] = {};
    __get_cpuid_count(7, 1, &features[0], &features[1], &features[2], &features[3]);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
      offer(2, avx2_kernels, (features[0] & bit_AVXVNNI) != 0);
#elif defined(__aarch64__)
    offer(4, neon_kernels, (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0);
#endif
    return all;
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
