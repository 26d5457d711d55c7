#include "base/virtual_memory.h"

#include <sys/mman.h>

#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace zubda {

VirtualMemory::VirtualMemory(size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  const bool huge = bytes >= kHugePageBytes;
  mapping_size_ = huge ? round_up(bytes, kHugePageBytes) + kHugePageBytes : bytes;
  void* mapping = mmap(nullptr, mapping_size_, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {
    const int code = errno;
    fail("cannot reserve {} of memory: {}", format_bytes(bytes), errno_text(code));
  }
  data_ = mapping_ = static_cast<std::byte*>(mapping);
  if (!huge) return;
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  data_ += round_up(address, kHugePageBytes) - address;
  madvise(data_, round_up(bytes, kHugePageBytes), MADV_HUGEPAGE);  // Only advice: failure costs speed alone.
}

void VirtualMemory::release_from(size_t offset) const {
  if (offset < size_) madvise(data_ + offset, mapping_ + mapping_size_ - data_ - offset, MADV_DONTNEED);
}

VirtualMemory::VirtualMemory(VirtualMemory&& other) noexcept { *this = std::move(other); }

VirtualMemory& VirtualMemory::operator=(VirtualMemory&& other) noexcept {
  std::swap(mapping_, other.mapping_);
  std::swap(mapping_size_, other.mapping_size_);
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

VirtualMemory::~VirtualMemory() {
  if (mapping_ != nullptr) munmap(mapping_, mapping_size_);
}

}  // namespace zubda
