#include "base/heap_account.h"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <utility>

#include "base/bits.h"
#include "base/resources.h"

namespace zubda {
namespace {

constexpr uint64_t kLargeBlockBytes = 128 << 10;
constexpr uint64_t kBlockHeaderBytes = 8;
constexpr uint64_t kSmallJobBytes = 512 << 10;
/// An account takes from the pool in steps of this.
constexpr uint64_t kGrantBytes = 16 << 10;
// Of a pool: what may be free but resident, and what is kept for small jobs.
constexpr uint64_t kUntrimmedShare = 16;
constexpr uint64_t kSmallJobsShare = 8;

thread_local HeapAccount* charged_account = nullptr;

}  // namespace

bool HeapPool::take(uint64_t bytes, bool is_small) {
  const uint64_t room =
      capacity_ - capacity_ / kUntrimmedShare - (is_small ? 0 : capacity_ / kSmallJobsShare);
  for (uint64_t before = used_; before + bytes <= room;) {
    if (used_.compare_exchange_weak(before, before + bytes)) return true;
  }
  return false;
}

void HeapPool::give_back(uint64_t bytes) {
  if ((untrimmed_ += bytes) > capacity_ / kUntrimmedShare) {
    untrimmed_ = 0;
    release_freed_memory();
  }
  used_ -= bytes;
}

HeapAccount::Scope::Scope(HeapAccount* account) : outer_(std::exchange(charged_account, account)) {}
HeapAccount::Scope::~Scope() { charged_account = outer_; }

void HeapAccount::restart(uint64_t limit) {
  const std::lock_guard lock(mutex_);
  small_peak_ = small_;
  balance();
  limit_ = limit;
  refusal_ = Refusal::kNone;
}

bool HeapAccount::balance() {
  const uint64_t needed = round_up(std::max(small_peak_ + large_, kFreeBytes) - kFreeBytes, kGrantBytes);
  if (needed < taken_) pool_.give_back(taken_ - needed);
  if (needed > taken_ && (needed > limit_ || !pool_.take(needed - taken_, needed <= kSmallJobBytes))) {
    refusal_ = needed > limit_ ? Refusal::kBeyondLimit : Refusal::kPoolIsFull;
    return false;
  }
  taken_ = needed;
  return true;
}

bool HeapAccount::charge(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  const uint64_t peak_before = small_peak_;
  uint64_t& kind = bytes < kLargeBlockBytes ? small_ : large_;
  kind += bytes;
  small_peak_ = std::max(small_peak_, small_);
  // A second exception during the first would end the process.
  if (balance() || std::uncaught_exceptions() != 0) return true;
  kind -= bytes;
  small_peak_ = peak_before;
  return false;
}

void HeapAccount::credit(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  uint64_t& kind = bytes < kLargeBlockBytes ? small_ : large_;
  kind -= std::min(kind, bytes);  // The block may be older than the account.
  if (bytes >= kLargeBlockBytes) balance();
}

void* HeapAccount::allocate(size_t bytes) noexcept {
  // A block takes no memory until it is written, and only the heap knows its true size.
  void* block = std::malloc(std::max<size_t>(bytes, 1));
  if (charged_account == nullptr || block == nullptr ||
      charged_account->charge(malloc_usable_size(block) + kBlockHeaderBytes))
    return block;
  std::free(block);
  return nullptr;
}

void HeapAccount::release(void* block) noexcept {
  const uint64_t bytes =
      charged_account != nullptr && block != nullptr ? malloc_usable_size(block) + kBlockHeaderBytes : 0;
  std::free(block);
  if (bytes != 0) charged_account->credit(bytes);
}

}  // namespace zubda
