#include "cli/rank_report.h"

#include <fmt/core.h>

#include "base/units.h"
#include "parallel/rank_group.h"

namespace zubda::cli {
namespace {

std::string_view strategy_name(const parallel::RankContext& rank_context) {
  return parallel::kStrategyNames.of(rank_context.balancing.strategy);
}

}  // namespace

std::string describe_ranks(const Engine& engine) {
  parallel::RankGroup* process_group = parallel::RankGroup::of(engine);
  if (process_group == nullptr) return "";
  const parallel::RankContext& rank_context = process_group->rank_context();
  std::string text = fmt::format("\n{} ranks | under-utilization {:.3f} | --balance {}, micro-batches {}\n",
                                 rank_context.world.size(), rank_context.tally.under_utilization(),
                                 strategy_name(rank_context), rank_context.most_micro_batches);
  text += "rank  assignments  compute s    CPU s   wait s  scheduler s       sent    weights";
  size_t rank = 0;
  for (const parallel::RankFigures& own : process_group->figures(engine)) {
    text += fmt::format("\n{:>4} {:>12} {:>10.2f} {:>8.2f} {:>8.2f} {:>12.4f} {:>10} {:>10}", rank++,
                        with_commas(own.assignments), own.compute_seconds, own.cpu_seconds, own.wait_seconds,
                        own.scheduler_seconds, format_bytes(own.bytes_sent), format_bytes(own.weight_bytes));
  }
  return text;
}

void add_ranks(Json::Object& report, const Engine& engine) {
  parallel::RankGroup* process_group = parallel::RankGroup::of(engine);
  if (process_group == nullptr) return;
  Json::Array ranks;
  for (const parallel::RankFigures& own : process_group->figures(engine)) {
    ranks.emplace_back(Json::Object{{"rank", ranks.size()},
                                    {"assignments", own.assignments},
                                    {"compute_seconds", own.compute_seconds},
                                    {"cpu_seconds", own.cpu_seconds},
                                    {"wait_seconds", own.wait_seconds},
                                    {"scheduler_seconds", own.scheduler_seconds},
                                    {"bytes_sent", own.bytes_sent},
                                    {"weight_bytes", own.weight_bytes},
                                    {"peak_rss_bytes", own.peak_rss_bytes}});
  }
  const parallel::RankContext& rank_context = process_group->rank_context();
  report.insert(report.end(), {{"under_utilization", rank_context.tally.under_utilization()},
                               {"balance", strategy_name(rank_context)},
                               {"micro_batches", rank_context.most_micro_batches},
                               {"expert_steps", rank_context.tally.steps},
                               {"ranks", std::move(ranks)}});
}

}  // namespace zubda::cli
