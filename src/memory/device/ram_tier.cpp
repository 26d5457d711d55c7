#include "memory/device/ram_tier.h"

#include <utility>

namespace zubda {

RamTier::RamTier(gpu::GpuBackend& backend, DeviceRuns& runs, std::span<const size_t> order,
                 uint64_t room_bytes, size_t disk_slots, ThreadPool& pool, Timeline* timeline)
    : backend_(backend), runs_(runs), kept_(runs.table.size()), copies_(runs.table.size()) {
  keep(order, room_bytes, pool);
  if (!kept_[order.back()].empty()) return;
  const RunTable& table = runs.table;
  disk_.emplace(table, disk_slots + 1, 1, timeline);
  pager_.emplace(*disk_, Slots(table.size(), disk_slots, DiskTier::most_room_bytes(table)), table.size(),
                 timeline);
  for (Staging& staging : staging_) staging.block = backend.device().allocate_host(runs.largest_bytes);
}

uint64_t RamTier::buffer_bytes(const DeviceRuns& runs, size_t disk_slots) {
  return VirtualMemory::footprint(disk_slots * DiskTier::most_room_bytes(runs.table)) +
         DiskTier::worker_bytes(runs.table) +
         kStagingBlocks * VirtualMemory::block_footprint(runs.largest_bytes);
}

void RamTier::keep(std::span<const size_t> order, uint64_t room_bytes, ThreadPool& pool) {
  constexpr uint64_t kBlockBytes = 256 << 20;
  uint64_t to_come = 0;
  for (const size_t run : order) to_come += runs_.usual_bytes(run);
  std::span<std::byte> free;
  runs_.load(order, pool, [&](size_t run, std::span<const std::byte> bytes) {
    if (free.size() < bytes.size()) {
      const size_t wanted = std::max<uint64_t>(bytes.size(), std::min(kBlockBytes, to_come));
      const size_t size =
          std::min(VirtualMemory::footprint(wanted), VirtualMemory::usable_within(room_bytes));
      if (size < bytes.size()) return false;
      room_bytes -= size;
      free = {blocks_.emplace_back(backend_.device().allocate_host(size)).get(), size};
    }
    std::ranges::copy(bytes, free.data());
    kept_[run] = free.first(bytes.size());
    kept_bytes_ += bytes.size();
    free = free.subspan(bytes.size());
    to_come -= runs_.usual_bytes(run);
    return true;
  });
}

size_t RamTier::room_bytes(size_t run) const {
  return kept_[run].empty() ? runs_.most_bytes(run)
                            : round_up(kept_[run].size(), gpu::DeviceArena::kAlignment);
}

gpu::Event RamTier::copy(size_t run, gpu::Address to) {
  const auto send = [&](std::span<const std::byte> bytes) {
    bytes_copied_ += bytes.size();
    return backend_.stream().in_copy_lane(runs_.table.entry_of(run).origin.name,
                                          [&] { backend_.device().upload(gpu::Lane::kCopy, bytes, to); });
  };
  if (!kept_[run].empty()) return send(kept_[run]);
  Staging& staging = staging_[next_staging_++ % kStagingBlocks];
  if (staging.copied) backend_.device().await(staging.copied);
  const size_t bytes = runs_.rearrange(run, pager_->borrow(run), true, staging.block.get());
  pager_->give_back(run);
  return staging.copied = send({staging.block.get(), bytes});
}

bool RamTier::start_copy(size_t run, std::byte* room) {
  try {
    copies_[run] = copy(run, reinterpret_cast<gpu::Address>(room));
  } catch (const std::exception&) {
    copies_[run] = nullptr;  // finish() tries again, and names whatever is still wrong.
  }
  return false;
}

std::span<const std::byte> RamTier::finish(size_t run, std::byte* room) {
  const auto address = reinterpret_cast<gpu::Address>(room);
  const gpu::Event started = std::exchange(copies_[run], nullptr);
  backend_.stream().hold(started ? started : copy(run, address));
  runs_.place(run, address);
  return std::as_bytes(runs_.entries(run));
}

std::vector<RunNeed> RamTier::reads_for(std::span<const RunNeed> copies) const {
  std::vector<RunNeed> reads;
  std::vector<bool> listed(kept_.size());
  for (const RunNeed& need : copies) {
    if (kept_[need.run].empty() && !listed[need.run]) reads.push_back({need.run, 1, need.tokens});
    listed[need.run] = true;
  }
  return reads;
}

void RamTier::expect(std::span<const RunNeed> copies, size_t tokens) {
  if (pager_) pager_->expect(reads_for(copies), tokens);
}

void RamTier::prefetch(std::span<const RunNeed> copies) {
  if (pager_) pager_->prefetch(reads_for(copies));
}

Traffic RamTier::traffic() const {
  return {0, pager_ ? disk_->bytes_read() : 0, pager_ ? pager_->waited_seconds() : 0, bytes_copied_};
}

}  // namespace zubda
