// The kernels at AVX-512's vector length and tile shape, in portable code, for CPUs that cannot run the real
// thing.
#include "backend/cpu/kernels/all.h"
#include "backend/cpu/kernels/portable.h"

namespace zubda::testing {
namespace {

struct Wide : cpu::PortableVectors<16> {
  static constexpr size_t kTileRows = 8;
  static constexpr size_t kTileUnroll = 2;
};

}  // namespace

const cpu::KernelTable& wide_kernels() { return cpu::kKernelTable<Wide>; }

}  // namespace zubda::testing
