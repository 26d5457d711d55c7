#include "backend/gpu/runtimes.h"
#include "base/error.h"

namespace zubda::gpu {
namespace {

[[noreturn]] void refuse_cuda() {
  fail(
      "this build has no CUDA; put the nvcc of CUDA 12.2 or later on the PATH, delete build/ and build "
      "again");
}

}  // namespace

std::vector<DeviceFacts> list_cuda() { refuse_cuda(); }
std::unique_ptr<Device> open_cuda(size_t /*index*/) { refuse_cuda(); }

}  // namespace zubda::gpu
