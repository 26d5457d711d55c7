#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <mutex>

#include "base/bits.h"
#include "base/error.h"
#include "base/virtual_memory.h"

namespace zubda {
namespace {

constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack.

struct Mapping {
  std::atomic<uintptr_t> begin = 0;
  std::atomic<uintptr_t> end = 0;
  std::atomic<int64_t> failed_reads = 0;
};
std::array<Mapping, 256> mappings;
struct sigaction earlier_action;

void on_bus_error(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  for (Mapping& mapping : mappings) {
    if (mapping.begin == 0 || address < mapping.begin || address >= mapping.end) continue;
    ++mapping.failed_reads;
    void* stretch = reinterpret_cast<void*>(address / kHugePageBytes * kHugePageBytes);
    if (mmap(stretch, kHugePageBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
        MAP_FAILED)
      return;
  }
  // Not ours: the access repeats, and meets the earlier handler.
  sigaction(SIGBUS, &earlier_action, nullptr);
}

void catch_bus_errors() {
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlier_action);
}

}  // namespace

MappedFile::MappedFile(const File& file, size_t slack) {
  static std::once_flag once;
  std::call_once(once, catch_bus_errors);
  const uint64_t size = file.size();
  reserved_bytes_ = size + slack + 2 * kHugePageBytes;
  void* reservation =
      mmap(nullptr, reserved_bytes_, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  const auto refuse = [&](int code) {
    if (reservation != MAP_FAILED) munmap(reservation, reserved_bytes_);
    fail("cannot map {} into memory: {}", file.path().string(), errno_text(code));
  };
  if (reservation == MAP_FAILED) refuse(errno);
  reservation_ = static_cast<std::byte*>(reservation);
  const uintptr_t begin = round_up(reinterpret_cast<uintptr_t>(reservation), kHugePageBytes);
  data_ = reinterpret_cast<std::byte*>(begin);
  if (mmap(data_, size, PROT_READ, MAP_SHARED | MAP_FIXED, file.descriptor(), 0) == MAP_FAILED) refuse(errno);
  madvise(data_, size, MADV_HUGEPAGE);  // Only advice: failure costs speed alone.

  for (uintptr_t free = 0; !mappings[slot_].begin.compare_exchange_strong(free, begin); free = 0) {
    if (++slot_ == mappings.size()) refuse(EMFILE);
  }
  mappings[slot_].end = begin + size;
  descriptor_ = fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);
}

MappedFile::~MappedFile() {
  mappings[slot_].end = 0;
  mappings[slot_].begin = 0;
  munmap(reservation_, reserved_bytes_);
  close(descriptor_);
}

std::span<const std::byte> MappedFile::fetch(uint64_t offset, size_t bytes) const {
  static const auto page = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  madvise(data_ + offset / page * page, bytes + offset % page, kPopulateRead);
  return {data_ + offset, bytes};
}

MappedFile::Version MappedFile::version() const {
  struct stat status = {};
  fstat(descriptor_, &status);
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  using std::chrono::nanoseconds, std::chrono::seconds;
  const nanoseconds changed = seconds(status.st_ctim.tv_sec) + nanoseconds(status.st_ctim.tv_nsec);
  const auto age =
      std::clamp<nanoseconds>(std::chrono::system_clock::now().time_since_epoch() - changed, {}, seconds(1));
  return {{status.st_size, changed.count(), age.count(), mappings[slot_].failed_reads}, usage.ru_majflt};
}

}  // namespace zubda
