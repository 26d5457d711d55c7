#include "memory/disk_tier.h"

#include <cerrno>

#include "base/checksum.h"
#include "base/error.h"
#include "base/progress.h"

namespace zubda {
namespace {

/// An extent, widened to whole blocks.
struct Window {
  explicit Window(const Extent& extent)
      : lead(extent.offset % DirectFile::kAlignment),
        offset(extent.offset - lead),
        needed(extent.bytes == 0 ? 0 : lead + extent.bytes),
        bytes(round_up(needed, DirectFile::kAlignment)) {}

  size_t lead;
  uint64_t offset;
  size_t needed;
  size_t bytes;
};

}  // namespace

/// A worker's number, taken for as long as this lives.
class DiskTier::Worker {
 public:
  explicit Worker(DiskTier& disk) : disk_(disk) {
    const std::lock_guard lock(disk_.workers_mutex_);
    if (disk_.idle_workers_.empty()) fail("more threads are reading weights than were planned for");
    number = disk_.idle_workers_.back();
    disk_.idle_workers_.pop_back();
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    const std::lock_guard lock(disk_.workers_mutex_);
    disk_.idle_workers_.push_back(number);
  }

  size_t number = 0;

 private:
  DiskTier& disk_;
};

DiskTier::DiskTier(const RunTable& table, size_t depth, size_t threads, Timeline* timeline)
    : table_(table), timeline_(timeline), queue_(make_uring_queue(depth)) {
  if (!queue_) {
    note("io_uring is not available ({}), so threads read with pread", errno_text(errno));
    queue_ = make_thread_queue();
  }
  for (size_t run = 0; run < table.size(); ++run)
    files_.try_emplace(table.extent(run).file, *table.extent(run).file);
  copies_.resize(table.size());
  const size_t room = most_room_bytes(table);
  for (size_t worker = 0; worker < threads; ++worker) {
    raw_rooms_.emplace_back(room);
    made_rooms_.emplace_back(room);
    idle_workers_.push_back(worker);
  }
}

size_t DiskTier::room_bytes(const RunTable& table, size_t run) {
  return std::max(Window(table.extent(run)).bytes, round_up(table.most_bytes(run), DirectFile::kAlignment));
}

size_t DiskTier::most_room_bytes(const RunTable& table) {
  size_t most = 0;
  for (size_t run = 0; run < table.size(); ++run) most = std::max(most, room_bytes(table, run));
  return most;
}

uint64_t DiskTier::worker_bytes(const RunTable& table) {
  const size_t room = VirtualMemory::block_footprint(most_room_bytes(table));
  size_t making = 0;
  for (const auto& [matrix, origin] : table.matrices())
    making = std::max(making, origin.stored ? 0 : room + origin.scratch_bytes);
  return room + making;
}

bool DiskTier::start_copy(size_t run, std::byte* room) {
  const Extent& extent = table_.extent(run);
  const Window window(extent);
  copies_[run].whole = false;
  if (timeline_ != nullptr) copies_[run].began = timeline_->now();
  return window.bytes != 0 &&
         queue_->start({run, files_.at(extent.file).descriptor(), window.offset, {room, window.bytes}});
}

std::optional<size_t> DiskTier::take_ended() {
  const std::optional<ReadQueue::Result> result = queue_->take();
  if (!result) return std::nullopt;
  Copy& copy = copies_[result->tag];
  copy.whole = result->bytes >= static_cast<int64_t>(Window(table_.extent(result->tag)).needed);
  if (copy.whole) record_read(result->tag, copy.began);
  return result->tag;
}

void DiskTier::record_read(size_t run, double began) {
  const Window window(table_.extent(run));
  const size_t bytes = std::max(window.bytes, table_.file_bytes(run));
  bytes_read_ += bytes;
  if (timeline_ != nullptr)
    timeline_->add_read(table_.entry_of(run).origin.name, began,
                        {{"offset", window.offset}, {"bytes", bytes}});
}

void DiskTier::read_now(size_t run, std::byte* room) {
  const Window window(table_.extent(run));
  const double began = timeline_ != nullptr ? timeline_->now() : 0;
  files_.at(table_.extent(run).file).read(window.offset, {room, window.bytes}, window.needed);
  record_read(run, began);
}

void DiskTier::check_unchanged(size_t run, std::span<const std::byte> bytes) {
  const Extent& extent = table_.extent(run);
  const uint64_t checksum = checksum_of(bytes);
  const std::lock_guard lock(workers_mutex_);
  std::optional<uint64_t>& first = copies_[run].checksum;
  if (first ? *first != checksum : files_.at(extent.file).changed()) {
    fail("{} was changed while in use, so {} at offset {} cannot be trusted; put it back and start again",
         extent.file->path().string(), quote(table_.entry_of(run).origin.name), extent.offset);
  }
  first = checksum;
}

std::span<const std::byte> DiskTier::make(size_t run, const std::byte* room, const Worker& worker,
                                          bool passing) {
  const Extent& extent = table_.extent(run);
  const Window window(extent);
  const std::span raw(room + window.lead, extent.bytes);
  const bool unchecked = !table_.entry_of(run).origin.stored;
  if (!raw.empty()) files_.at(extent.file).forget(window.offset, window.bytes);
  if (unchecked && !raw.empty()) check_unchanged(run, raw);
  // A run that gathers its own bytes is known by its result, which must then always have the same form.
  const auto made =
      table_.make({run, worker.number, made_rooms_[worker.number].data(), raw, passing && !raw.empty()});
  if (unchecked && raw.empty()) check_unchanged(run, made);
  return made;
}

std::span<const std::byte> DiskTier::finish(size_t run, std::byte* room) {
  // Whatever went wrong, a plain read either mends it or names it.
  if (!copies_[run].whole) read_now(run, room);
  const Worker worker(*this);
  const std::span<const std::byte> made = make(run, room, worker, true);
  if (made.data() != made_rooms_[worker.number].data()) return made;
  std::memcpy(room, made.data(), made.size());
  return {room, made.size()};
}

void DiskTier::load(size_t run, FunctionRef<void(std::span<const std::byte>)> keep) {
  const Worker worker(*this);
  std::byte* room = raw_rooms_[worker.number].data();
  read_now(run, room);
  keep(make(run, room, worker, false));
}

}  // namespace zubda
