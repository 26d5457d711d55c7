#include "backend/gpu/gpu_backend.h"

#include <algorithm>

namespace zubda::gpu {
namespace {

static_assert(sizeof(Term) == sizeof(WeightedRow) && kTanh == static_cast<int>(Activation::kTanh));

/// Room for the pages of 64 layers keeps a step at a long context in one piece.
size_t table_bytes(const Workload& workload) {
  constexpr size_t kMostBytes = 8 << 20;
  const size_t layer = divide_up(workload.context, kPagePositions) * sizeof(Address);
  return round_up(Stream::kLeastTableBytes + std::min(64 * layer, kMostBytes), DeviceArena::kAlignment);
}

size_t blocks_across(const Rows& rows) { return divide_up(rows.width, kThreads); }

bool overlap(Buffer first, Buffer second) {
  return first.memory == second.memory && first.offset < second.offset + second.bytes &&
         second.offset < first.offset + first.bytes;
}

}  // namespace

GpuBackend::GpuBackend(Device& device, bool strict, Timeline* timeline)
    : device_(device),
      tensor_cores_(device.facts().has_tensor_cores && !strict),
      timeline_(timeline),
      arena_(device) {}

uint64_t GpuBackend::device_bytes(const Workload& workload) const {
  return table_bytes(workload) + ScratchLayout(workload, tensor_cores_).total;
}

uint64_t GpuBackend::scratch_bytes(const Workload& workload) const {
  return (Stream::kStagingBlocks + 2) * table_bytes(workload);
}

void GpuBackend::start(uint64_t arena_bytes, const Workload& workload) {
  arena_bytes == 0 ? arena_.keep_blocks_apart() : arena_.grow(arena_bytes);
  stream_.emplace(device_, arena_, table_bytes(workload), timeline_);
  const ScratchLayout layout(workload, tensor_cores_);
  scratch_ = arena_.take(layout.total, "scratch");
  workshop_.emplace(Workshop{*stream_, layout, scratch_->address()});
  if (!early_.empty()) stream_->write(std::exchange(early_, {}), arena_.address_at(0));
}

void GpuBackend::write(std::span<const std::byte> from, Buffer to) {
  if (from.empty()) return;
  if (stream_) return stream_->write(from, address_of(to));
  const size_t offset = static_cast<const DeviceArena::Block*>(to.memory)->offset() + to.offset;
  early_.resize(std::max(early_.size(), offset + from.size()));
  std::ranges::copy(from, &early_[offset]);
}

void GpuBackend::copy(Buffer from, Buffer to) {
  const size_t words = from.bytes / sizeof(uint);
  stream().launch(Kernel::copy_words, divide_up(words, kThreads),
                  CopyArguments{address_of(from), address_of(to), words});
}

void GpuBackend::gather(Rows in, std::span<const uint32_t> indices, Rows out) {
  if (indices.empty()) return;
  const size_t per_block = overlap(in.buffer, out.buffer) ? indices.size() : 1;
  stream().launch(Kernel::gather, {indices.size() / per_block, blocks_across(in)},
                  GatherArguments{address_of(in), address_of(out), stream().only_table(indices),
                                  narrow(in.stride), narrow(out.stride), narrow(in.width),
                                  narrow(indices.size()), narrow(per_block), false});
}

void GpuBackend::add(Rows in, Rows out) {
  stream().launch(Kernel::gather, {in.count, blocks_across(in)},
                  GatherArguments{address_of(in), address_of(out), 0, narrow(in.stride), narrow(out.stride),
                                  narrow(in.width), narrow(in.count), 1, true});
}

void GpuBackend::launch_weighted(Rows in, Address terms, size_t each, bool by_slot, float scale, Rows out) {
  stream().launch(Kernel::add_weighted, {out.count, blocks_across(in)},
                  WeightedArguments{address_of(in), address_of(out), terms, narrow(in.stride),
                                    narrow(out.stride), narrow(in.width), narrow(each), by_slot, scale});
}

void GpuBackend::add_weighted(Rows in, std::span<const WeightedRow> terms, float scale, Rows out) {
  const size_t each = terms.size() / out.count;
  const size_t step = Stream::kLeastTableBytes / 2 / (each * sizeof(Term));
  for (size_t first = 0; first < out.count; first += step) {
    const size_t rows = std::min(step, out.count - first);
    launch_weighted(in, stream().only_table(terms.subspan(first * each, rows * each)), each, false, scale,
                    out.slice(first, rows));
  }
}

void GpuBackend::normalize(Rows in, const Norm& norm, Rows out) {
  stream().launch(Kernel::normalize_rows, {in.count, in.width / norm.width},
                  NormArguments{address_of(in), address_of(out), address_of(norm.gain), address_of(norm.bias),
                                narrow(in.stride), narrow(out.stride), narrow(norm.width), norm.epsilon});
}

void GpuBackend::route(Rows logits, const Routing& routing, Buffer bias, Buffer choices) {
  stream().launch(Kernel::route, logits.count,
                  RouteArguments{address_of(logits), address_of(bias), address_of(choices),
                                 narrow(logits.stride), narrow(routing.experts),
                                 narrow(routing.experts_per_token), routing.sigmoid, routing.normalized,
                                 narrow(routing.groups), narrow(routing.chosen_groups), routing.scale});
}

bool GpuBackend::can_mix(std::span<const Mlp> experts, size_t tokens) {
  const auto is_pinned = [](const Mlp& expert) {
    return std::ranges::all_of(expert.linears(), [](const Linear* linear) {
      return linear->matrix.source->is_pinned(linear->matrix);
    });
  };
  return tokens <= kFewTokens &&
         (experts_.contains(experts.data()) || std::ranges::all_of(experts, is_pinned));
}

void GpuBackend::mix(const Mixture& mixture) {
  experts_.try_emplace(mixture.experts.data(), stream(), arena_, mixture.experts, mixture.activation)
      .first->second.run(workshop_.value(), mixture);
  launch_weighted(mixture.results, address_of(mixture.choices), mixture.results.count / mixture.out.count,
                  true, mixture.scale, mixture.out);
}

void GpuBackend::rotate(Rows rows, const Rotation& rotation, Rows angles) {
  const size_t pairs = angles.width / 2;
  const size_t heads = divide_up(rows.width - rotation.first, rotation.head_dim);
  stream().launch(Kernel::rotate_pairs, {rows.count, divide_up(heads * pairs, kThreads)},
                  RotateArguments{address_of(rows) + rotation.first * sizeof(float), address_of(angles),
                                  narrow(rows.stride), narrow(angles.stride), narrow(heads),
                                  narrow(rotation.head_dim), narrow(pairs), rotation.interleaved});
}

}  // namespace zubda::gpu
