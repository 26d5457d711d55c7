#ifdef __aarch64__

#include <arm_neon.h>

#include "backend/cpu/kernels/all.h"

namespace zubda::cpu {
namespace {

struct Neon : Vectors<4> {
  static constexpr size_t kTileRows = 3;
  static constexpr size_t kTileUnroll = 1;

  ZUBDA_INLINE static F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
  ZUBDA_INLINE static F32 load_f16(const uint16_t* from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
  }
  ZUBDA_INLINE static void store_f16(uint16_t* to, F32 values) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(values)));
  }
};

}  // namespace

const KernelTable& neon_kernels() { return kKernelTable<Neon>; }

}  // namespace zubda::cpu

#endif
