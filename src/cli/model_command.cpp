#include "cli/model_command.h"

#include <cstdlib>

#include "base/error.h"
#include "base/resources.h"
#include "parallel/model_facts.h"

namespace zubda::cli {

void ModelCommand::declare_model_and_ranks(Arguments& arguments, const std::string& context_help) {
  model_.declare(arguments, context_help);
  balance_.declare_strategy(arguments);
  balance_.declare(arguments);
  metering_.declare(arguments);
}

bool ModelCommand::is_under_mpirun() { return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr; }

void ModelCommand::run() {
  std::unique_ptr<parallel::World> world = parallel::World::join();
  if (!world) {
    balance_.balancing.check();
    if (balance_.placement_file)
      fail_usage("--placement is for several ranks; start with mpirun, or leave it out");
    // A script that tries one rank, then two, may keep its flags.
    for (const char* flag : {"--balance", "--micro-batches", "--min-micro-batches"}) {
      if (given.contains(flag) && !is_under_mpirun())
        fail_usage("{} is for several ranks; start with mpirun, or leave it out", flag);
    }
    return lead_with_meter();
  }
  if (balance_.placement_file) model_.inputs.push_back(*balance_.placement_file);
  job_.emplace(std::move(world))
      .run(
          [&] {
            form_process_group();
            lead_with_meter();
          },
          [&] {
            form_process_group();
            follow();
          });
}

void ModelCommand::lead_with_meter() {
  MeterOptions& options = metering_.options();
  const std::optional<gpu::DeviceName>& device = model_.device.name;
  options.counts_gpus = device.has_value();
  if (device && device->runtime == "cuda" && !process_group_) options.only_gpu = device->index;
  if (process_group_) options.helper_seconds = [this] { return process_group_->helper_seconds(); };
  if (metering_.serves())
    options.held_cpus = model_.engine.threads != 0 ? model_.engine.threads : usable_cpus();
  const Metering::Scope metered = metering_.start();
  lead();
  metering_.note_report();
}

parallel::Facts ModelCommand::facts_of_flags() const {
  parallel::Facts facts;
  for (const auto& [name, words] : given) facts["the argument " + name] = parallel::quote_whole(words);
  // These suit each rank's own host. The model and the placement are compared by what they hold.
  for (const char* name :
       {"MODEL", "--placement", "--threads", "--ram", "--vram", "--isa", "--load", "--trace"})
    facts.erase(std::string("the argument ") + name);
  if (const auto device = given.find("--device"); device != given.end())
    facts["the argument --device"] = quote(device->second.substr(0, device->second.find(':')));
  return facts;
}

void ModelCommand::share_out_host() {
  EngineOptions& engine = model_.engine;
  if (engine.threads == 0) engine.threads = job_->own_cpus();
  if (!engine.ram) engine.ram = memory_budget({}) / job_->host_ranks();
  model_.device.take_turn(job_->host_rank(), job_->host_ranks());
  if (!job_->leads()) model_.trace.reset();
}

void ModelCommand::form_process_group() {
  job_->agree_on({{"Zubda's version", std::string(version())}, {"the command", help().name}});
  job_->agree_on(facts_of_flags());
  parallel::Facts facts;
  job_->together([&] {
    balance_.balancing.check();
    share_out_host();
    DecoderConfig& config = opened_.emplace(model_.open()).config;
    const size_t layers = parallel::expert_layers(config).size();
    if (layers == 0)
      fail("{} is a dense model, and only experts are spread over ranks; run it without mpirun",
           model_.model);
    parallel::ExpertPlacement placement =
        balance_.placement({layers, config.routing.experts, job_->world().size()});
    facts = parallel::facts_of_model(*opened_->source);

    if (balance_.placement_file)
      facts["the placement (--placement)"] = parallel::fingerprint(placement.to_json());
    model_.engine.process_group = &process_group_.emplace(*job_, balance_.balancing, std::move(placement));
    process_group_->leave_out_experts(config);
    if (metering_.wanted()) process_group_->report_cpu_time();
  });
  job_->agree_on(facts);
}

OpenedModel ModelCommand::open() { return opened_ ? *opened_ : model_.open(); }

std::unique_ptr<Engine> ModelCommand::load(const OpenedModel& opened) {
  const Meter::Region region = region_of(metering_.meter(), "load");
  const EngineOptions& options = model_.engine;
  if (job_) {
    job_->pass_on({static_cast<uint32_t>(options.context), static_cast<uint32_t>(options.least_context),
                   static_cast<uint32_t>(options.sequences), options.sequences_may_shrink ? 1U : 0U});
  }
  std::unique_ptr<Engine> engine = job_ ? load_on_all_ranks() : model_.load(opened);
  // A rank holds only a part of the model.
  if (!job_)
    metering_.set_model({static_cast<double>(engine->weights().count), engine->weights().bits_per_weight()});
  const Meter* meter = metering_.meter();
  if (meter != nullptr && options.device && !options.device->facts().is_cpu &&
      meter->total().tier == MachineTier::kCpu)
    metering_.add_flag(
        {"unreadable_gpu", "Only NVIDIA's cards are metered, so this device's energy is left out"});
  return engine;
}

std::unique_ptr<Engine> ModelCommand::load_on_all_ranks() {
  std::unique_ptr<Engine> engine;
  job_->together([&] { engine = model_.construct(*opened_); });
  process_group_->settle(*engine);
  if (job_->leads()) model_.note_choices(*engine, *opened_);
  return engine;
}

void ModelCommand::follow() {
  const parallel::Job::Order order = job_->pass_on();
  EngineOptions& engine = model_.engine;
  std::tie(engine.context, engine.least_context, engine.sequences) = std::tie(order[0], order[1], order[2]);
  engine.sequences_may_shrink = order[3] != 0;
  model_.settle_memory(*opened_);
  process_group_->follow(*load_on_all_ranks());
}

}  // namespace zubda::cli
