#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

// Holds work whose size depends on its input to a share of the memory budget. Every `new` is charged before
// it is taken, so no parser has to predict its own needs. The program must route operator new and delete
// through HeapAccount, as cli/main.cpp does.
namespace zubda {

/// Memory that many jobs share. Thread-safe.
class HeapPool {
 public:
  explicit HeapPool(uint64_t capacity) : capacity_(capacity) {}

  uint64_t capacity() const { return capacity_; }
  uint64_t used() const { return used_; }

  /// False if there is no room. The last part of the pool is only for jobs that are small.
  bool take(uint64_t bytes, bool is_small);
  void give_back(uint64_t bytes);

 private:
  const uint64_t capacity_;
  std::atomic<uint64_t> used_ = 0;
  /// Given back, but perhaps still resident as free parts of the heap.
  std::atomic<uint64_t> untrimmed_ = 0;
};

/// A part of a pool for work whose needs are known beforehand.
class HeapReservation {
 public:
  HeapReservation(HeapPool& pool, uint64_t bytes)
      : pool_(pool), bytes_(bytes), is_granted_(pool.take(bytes, false)) {}
  HeapReservation(const HeapReservation&) = delete;
  HeapReservation& operator=(const HeapReservation&) = delete;
  ~HeapReservation() { pool_.give_back(is_granted_ ? bytes_ : 0); }

  bool is_granted() const { return is_granted_; }

 private:
  HeapPool& pool_;
  uint64_t bytes_;
  bool is_granted_;
};

/// What one job has taken of a pool. Beyond its limit or the pool's room, `new` throws std::bad_alloc.
/// Thread-safe.
class HeapAccount {
 public:
  /// Taken without asking the pool, so that an error can always be told.
  static constexpr uint64_t kFreeBytes = 64 << 10;

  /// While it lives, this thread's `new` and `delete` go to `account`, or if that is null, to none.
  class Scope {
   public:
    explicit Scope(HeapAccount* account);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    HeapAccount* outer_;
  };

  enum class Refusal { kNone, kBeyondLimit, kPoolIsFull };

  HeapAccount(HeapPool& pool, uint64_t limit) : pool_(pool), limit_(limit) {}
  HeapAccount(const HeapAccount&) = delete;
  HeapAccount& operator=(const HeapAccount&) = delete;
  ~HeapAccount() { pool_.give_back(taken_); }

  const HeapPool& pool() const { return pool_; }
  /// Why `new` last failed. It stands until restart(), since a library may have caught the exception.
  Refusal refusal() const { return refusal_; }
  /// Gives back what has been freed, forgets any refusal, and sets another limit.
  void restart(uint64_t limit);

  /// Null if it is refused, or the system has no more.
  static void* allocate(size_t bytes) noexcept;
  static void release(void* block) noexcept;

 private:
  /// Moves what is taken of the pool to what is needed.
  bool balance();
  bool charge(uint64_t bytes);
  void credit(uint64_t bytes);

  HeapPool& pool_;
  std::mutex mutex_;
  uint64_t limit_;
  uint64_t taken_ = 0;
  // A small block that is freed stays in the heap for the next one, so small blocks count at their peak.
  uint64_t small_ = 0;
  uint64_t small_peak_ = 0;
  uint64_t large_ = 0;
  std::atomic<Refusal> refusal_ = Refusal::kNone;
};

}  // namespace zubda
