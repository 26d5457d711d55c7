#include "engine/forecast.h"

#include <cmath>

namespace zubda {
namespace {

/// Where multiplying becomes slower than reading from RAM. Modelled on AVX2.
constexpr double kTokensPerPass = 3;
/// `zubda quantize` cannot go much below 3.13 bits.
constexpr double kFewestBits = 3.3;

uint64_t room_for_weights(const Assembly& model, const MemoryPlan& plan, size_t position) {
  const uint64_t kv = model.decoder.pages().footprint(plan.sequences * model.decoder.most_pages(position, 1));
  if (!plan.streams) return plan.room_bytes + plan.weight_bytes - kv;
  // Room changes hands in whole huge pages.
  return VirtualMemory::usable_within(plan.room_bytes -
                                      std::min(plan.room_bytes, VirtualMemory::footprint(kv)));
}

}  // namespace

Forecast::Forecast(const Assembly& model, const MemoryPlan& plan, size_t position, bool as_packed)
    : sequences(plan.sequences),
      kv_bytes(static_cast<double>(plan.sequences * model.decoder.state_bytes_at(position))) {
  const RunTable& table = model.weights.table();
  const std::vector<Role> roles = model.roles();
  const auto file_bytes = [&](size_t run) {
    return as_packed ? table.usual_bytes(run) : table.file_bytes(run);
  };
  const uint64_t room = room_for_weights(model, plan, position);
  const Placement placement(table, roles, plan.room_bytes + plan.weight_bytes);
  std::vector<bool> held(table.size());
  uint64_t filled = 0;
  const auto hold = [&](size_t run, size_t bytes) { held[run] = (filled += bytes) <= room; };
  for (const size_t run : placement.pinning_order) hold(run, table.usual_bytes(run));
  for (const size_t run : placement.cached) hold(run, file_bytes(run));

  tiers = {{"disk", 0, 0}, {"RAM", room, 0}};
  for (size_t run = 0; run < table.size(); ++run) {
    const Role role = roles[table.entry_of(run).matrix.number];
    const double share = model.share_per_token(role);
    const double chance = 1 - std::pow(1 - share, static_cast<double>(sequences));
    const auto bytes = static_cast<double>(table.usual_bytes(run));
    working_set_bytes += chance * bytes;
    product_bytes += share * static_cast<double>(sequences) * bytes;
    tiers[0].capacity_bytes += file_bytes(run);
    tiers[held[run] ? 1 : 0].weight_bytes += table.usual_bytes(run);
    if (!held[run])
      (role == Role::kExpert ? expert_read_bytes : dense_read_bytes) +=
          chance * static_cast<double>(file_bytes(run));
  }
}

double Forecast::tokens_per_s(const Speeds& speeds) const {
  const double compute =
      (std::max(working_set_bytes, product_bytes / kTokensPerPass) + kv_bytes) / speeds.product_bytes_per_s;
  // Dense weights are read while others are multiplied. Experts are known too late for much of that.
  const double reading = dense_read_bytes / speeds.disk_bytes_per_s;
  const double seconds = std::max(compute, reading) + speeds.interference * std::min(compute, reading) +
                         expert_read_bytes / speeds.disk_bytes_per_s;
  return static_cast<double>(sequences) / seconds;
}

std::vector<Advice> advise(const Assembly& model, const MemoryPlan& plan, size_t position,
                           const Speeds& speeds) {
  const Forecast now(model, plan, position);
  const uint64_t bytes = model.weights.bytes();
  std::vector<Advice> advice;
  const auto consider = [&](Advice::Kind kind, uint64_t size, const Forecast& then) {
    if (then.tokens_per_s(speeds) > 1.1 * now.tokens_per_s(speeds))
      advice.push_back({kind, size, then.tokens_per_s(speeds)});
  };
  if (now.dense_read_bytes + now.expert_read_bytes == 0) return advice;
  if (!model.loader.lossy()) consider(Advice::Kind::kPack, bytes, Forecast(model, plan, position, true));

  const auto smallest =
      static_cast<uint64_t>(kFewestBits / 8 * static_cast<double>(model.loader.weight_count()));
  const uint64_t room = now.tiers.back().capacity_bytes;
  // A little is left for the context to grow.
  const uint64_t size = std::max(smallest, std::min(bytes, room - room / 16));
  Forecast quantized = now;
  const double ratio = static_cast<double>(size) / static_cast<double>(bytes);
  quantized.working_set_bytes *= ratio;
  quantized.product_bytes *= ratio;
  quantized.expert_read_bytes = 0;
  quantized.dense_read_bytes = quantized.working_set_bytes *
                               static_cast<double>(size - std::min(size, room)) / static_cast<double>(size);
  if (!model.tensors.quantized()) consider(Advice::Kind::kQuantize, size, quantized);
  return advice;
}

}  // namespace zubda
