#pragma once

#include "cli/balance_arguments.h"
#include "cli/metering.h"
#include "cli/model_arguments.h"
#include "parallel/rank_group.h"

namespace zubda::cli {

/// A command that runs a model, in one process or on the ranks that mpirun started.
class ModelCommand : public Command {
 public:
  void run() final;

 protected:
  void declare_model_and_ranks(Arguments& arguments, const std::string& context_help);
  /// The command itself. Of several ranks only the first does this; the others lend it their engines.
  virtual void lead() = 0;
  /// Even as its only rank.
  static bool is_under_mpirun();
  OpenedModel open();
  /// After settle_memory().
  std::unique_ptr<Engine> load(const OpenedModel& opened);

  ModelArguments model_;
  Metering metering_;

 private:
  parallel::Facts facts_of_flags() const;
  void share_out_host();
  void form_process_group();
  std::unique_ptr<Engine> load_on_all_ranks();
  void follow();
  void lead_with_meter();

  BalanceArguments balance_;
  std::optional<parallel::Job> job_;
  std::optional<OpenedModel> opened_;
  std::optional<parallel::RankGroup> process_group_;
};

}  // namespace zubda::cli
