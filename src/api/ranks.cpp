#include "api/ranks.h"

#include "base/error.h"
#include "parallel/model_facts.h"
#include "zubda/version.h"

namespace zubda::api {

void run_on_ranks(parallel::Job& job, const std::string& command, const parallel::Facts& arguments,
                  const RankOptions& options, ModelSetup& model,
                  FunctionRef<void(parallel::RankGroup&)> lead) {
  std::optional<parallel::RankGroup> group;
  const auto form_group = [&]() -> parallel::RankGroup& {
    job.agree_on({{"Zubda's version", std::string(version())}, {"the command", command}});
    job.agree_on(arguments);
    parallel::Facts facts;
    job.together([&] {
      options.balancing.check();
      if (model.limits.threads == 0) model.limits.threads = job.own_cpus();
      if (!model.limits.ram) model.limits.ram = MemoryBudget::available_ram() / job.host_ranks();
      model.device.take_turn(job.host_rank(), job.host_ranks());
      const size_t layers = parallel::expert_layers(model.config()).size();
      if (layers == 0)
        fail("{} is a dense model, and only experts are spread over ranks; run it without mpirun",
             model.model);
      parallel::ExpertPlacement placement =
          options.placement({layers, model.config().routing.experts, job.world().size()});
      facts = parallel::facts_of_model(model.source());
      if (options.placement_file)
        facts["the placement (--placement)"] = parallel::fingerprint(placement.to_json());
      model.engine.process_group = &group.emplace(job, options.balancing, std::move(placement));
      if (options.reports_cpu_time) group->report_cpu_time();
    });
    job.agree_on(facts);
    return static_cast<parallel::RankGroup&>(*model.engine.process_group);
  };
  const auto follow = [&] {
    parallel::RankGroup& ranks = form_group();
    ranks.await_load(model.engine);
    model.settle_memory();
    ranks.follow(*load_model(model.runtime(), model.source(), model.engine));
  };
  job.run([&] { lead(form_group()); }, follow);
}

}  // namespace zubda::api
