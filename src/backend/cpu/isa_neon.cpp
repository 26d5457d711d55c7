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

  static constexpr size_t kIntegerTileRows = 2;
  static constexpr size_t kBlockTileRows = 6;
  static constexpr bool kManyRegisters = true, kFusesBlocks = false;
  static constexpr bool kDotTakesUnsigned = false;
  ZUBDA_INLINE static Bytes look_up(const uint8_t* table, Bytes indices) {
    return Bytes(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(indices)));
  }
  ZUBDA_INLINE static void dot(I32& sum, Bytes w, Bytes a) {
    const int16x8_t low = vmull_s8(vget_low_s8(int8x16_t(w)), vget_low_s8(int8x16_t(a)));
    sum = I32(vpadalq_s16(int32x4_t(sum), vpaddq_s16(low, vmull_high_s8(int8x16_t(w), int8x16_t(a)))));
  }
  ZUBDA_INLINE static void dot_signed(I32& sum, Bytes w, Bytes a) { dot(sum, w, a); }
};

struct NeonDot : Neon {
  static constexpr bool kFusesBlocks = true;
  ZUBDA_INLINE static void dot(I32& sum, Bytes w, Bytes a) {
    I32 pinned = sum;
    asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(pinned) : "w"(w), "w"(a));
    sum = pinned;
  }
  ZUBDA_INLINE static void dot_signed(I32& sum, Bytes w, Bytes a) { dot(sum, w, a); }
};

}  // namespace

const KernelTable& neon_kernels(bool dot) { return dot ? kKernelTable<Neon, NeonDot> : kKernelTable<Neon>; }

}  // namespace zubda::cpu

#endif
