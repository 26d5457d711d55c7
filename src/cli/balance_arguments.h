#pragma once

#include "api/ranks.h"
#include "cli/command_line.h"

namespace zubda::cli {

struct BalanceArguments : api::RankOptions {
  void declare_strategy(Arguments& arguments);
  void declare(Arguments& arguments);
};

}  // namespace zubda::cli
