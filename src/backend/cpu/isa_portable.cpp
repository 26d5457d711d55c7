#include "backend/cpu/kernels/all.h"
#include "backend/cpu/kernels/portable.h"

namespace zubda::cpu {
namespace {

struct Portable : PortableVectors<4> {
  static constexpr size_t kTileRows = 1;
  static constexpr size_t kTileUnroll = 1;
};

}  // namespace

const KernelTable& portable_kernels() { return kKernelTable<Portable>; }

}  // namespace zubda::cpu
