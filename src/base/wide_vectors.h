#pragma once

namespace zubda {

#ifdef __x86_64__
template <typename Work>
[[gnu::target("avx512f,avx512bw,avx512vl"), gnu::flatten]] auto compiled_for_avx512(Work work) {
  return work();
}

template <typename Work>
[[gnu::target("avx2"), gnu::flatten]] auto compiled_for_avx2(Work work) {
  return work();
}
#endif

/// Runs plain loops as the compiler vectorizes them for this CPU. Nothing is fused, so the bits are the same.
template <typename Work>
auto with_wide_vectors(Work work) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
    return compiled_for_avx512(work);
  if (__builtin_cpu_supports("avx2")) return compiled_for_avx2(work);
#endif
  return work();
}

}  // namespace zubda
