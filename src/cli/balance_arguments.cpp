#include "cli/balance_arguments.h"

#include <fmt/format.h>

namespace zubda::cli {

void BalanceArguments::declare_strategy(Arguments& arguments) {
  arguments.choice("--balance", balancing.strategy, parallel::kStrategyNames,
                   "Under mpirun, which micro-batches run their experts together. Default: auto");
}

void BalanceArguments::declare(Arguments& arguments) {
  arguments.count("--micro-batches", balancing.micro_batches, 1, parallel::kMaxMicroBatches,
                  fmt::format("Parts that ranks cut a batch into. Default: {}, or as many as suit auto",
                              parallel::kDefaultMicroBatches));
  arguments.count(
      "--min-micro-batches", balancing.minimum, 1, parallel::kMaxMicroBatches,
      fmt::format("The fewest in a step of maxutil, cumutil or diffpeak. Default: {}", balancing.minimum));
  arguments.text("--placement", "FILE",
                 "Which rank holds each expert, from `zubda balance`. Default: in order", placement_file);
}

}  // namespace zubda::cli
