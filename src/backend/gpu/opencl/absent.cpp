#include "backend/gpu/runtimes.h"
#include "base/error.h"

namespace zubda::gpu {
namespace {

[[noreturn]] void refuse() { fail("this build has no OpenCL; install opencl-c-headers, and build again"); }

}  // namespace

std::vector<DeviceFacts> list_opencl() { refuse(); }
std::unique_ptr<Device> open_opencl(size_t /*index*/, bool /*many_allocations*/) { refuse(); }

}  // namespace zubda::gpu
