#pragma once

#include "api/model_setup.h"
#include "parallel/rank_group.h"

namespace zubda::api {

/// How work is shared out among ranks, in a run or in its replay.
struct RankOptions {
  parallel::ExpertPlacement placement(parallel::PlacementShape shape) const {
    return placement_file ? parallel::ExpertPlacement::load(*placement_file, shape)
                          : parallel::ExpertPlacement::in_order(shape);
  }

  parallel::Balancing balancing;
  std::optional<Path> placement_file;
  bool reports_cpu_time = false;
};

/// Runs `lead` on the first rank. Whenever it loads and feeds `model`, the others do their share. All ranks
/// must have the same `command`, with the same `arguments`, and the same model.
void run_on_ranks(parallel::Job& job, const std::string& command, const parallel::Facts& arguments,
                  const RankOptions& options, ModelSetup& model,
                  FunctionRef<void(parallel::RankGroup&)> lead);

}  // namespace zubda::api
