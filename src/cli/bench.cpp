#include "base/error.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "base/terminal.h"
#include "cli/commands.h"
#include "cli/encoders/encoder_job.h"
#include "cli/model_command.h"
#include "engine/benchmark.h"
#include "models/families/families.h"

namespace zubda::cli {
namespace {

std::string describe_rate(std::string_view phase, size_t tokens, const Rate& rate) {
  return fmt::format("{:<8}{:>6} tokens {:>9.2f} tokens/s  ({:.2f} to {:.2f})", phase, tokens, rate.median,
                     rate.lowest, rate.highest);
}

class BenchCommand final : public ModelCommand {
 public:
  Help help() const override {
    return {
        "bench", "Measure prefill and decode speed, or a classifier's latency",
        "zubda bench HuggingFaceTB/SmolLM2-360M-Instruct --prompt-tokens 256 --new-tokens 32 --repeats 3"};
  }

  void declare(Arguments& arguments) override {
    model_.needs_tokenizer = false;
    declare_model_and_ranks(arguments, "Tokens per sequence. Default: what the benchmark needs");
    arguments.count("--prompt-tokens", options_.prompt_tokens, 0, kMaxPositions,
                    "Tokens to prefill. Default: 256, or 128 for an encoder");
    arguments.count("--new-tokens", options_.new_tokens, 0, kMaxPositions, "Tokens to decode. Default: 32");
    arguments.count("--repeats", options_.repeats, 1, 10000,
                    "The median is reported. Default: 3, or 30 for a classifier");
    arguments.count("--warmup", options_.warmup, 0, 10000,
                    "Repeats before those that count. Default: 0, or 3 for a classifier");
    arguments.count("--depth", options_.depth, 0, kMaxPositions,
                    "Tokens of context before the timing. Default: 0");
    arguments.count("--sequences", options_.sequences, 1, kMaxSequences,
                    "Sequences in each step. Default: 1");
    model_.declare_trace(arguments);
    declare_description(arguments, model_.description);
  }

 private:
  void lead() override {
    if (options_.prompt_tokens + options_.new_tokens == 0)
      fail_usage("--prompt-tokens and --new-tokens are both 0; raise one");
    if (model_.is_encoder()) return time_encoder();
    size_t& context = model_.engine.context;
    const size_t limit = context != 0 ? context : model_.config().max_positions;
    if (options_.context_needed() > limit) {
      fail("--depth, --prompt-tokens and --new-tokens add up to {}, beyond the context of {}; lower them",
           options_.context_needed(), limit);
    }
    if (context == 0) context = options_.context_needed();
    model_.engine.sequences = options_.sequences;
    model_.settle_memory();

    const Stopwatch clock;
    const std::unique_ptr<Engine> engine = load().engine;
    const double load_seconds = clock.seconds();
    options_.meter = metering_.meter();
    const BenchmarkResult result = run_benchmark(*engine, options_);
    model_.finish_trace();
    const size_t rounds = options_.repeats * options_.sequences;
    metering_.count(rounds, rounds * options_.prompt_tokens, rounds * options_.new_tokens);

    if (model_.json) {
      Json::Object report = {
          {"prefill_tokens_per_s", result.prefill.median},
          {"decode_tokens_per_s", result.decode.median},
          {"decode_bytes_per_s", result.decode_bytes_per_s},
          {"load_seconds", load_seconds},
          {"latencies_seconds", Json::Array(result.latencies.begin(), result.latencies.end())},
          {"prompt_tokens", options_.prompt_tokens},
          {"new_tokens", options_.new_tokens},
          {"repeats", options_.repeats},
          {"depth", options_.depth},
          {"sequences", options_.sequences},
          {"prefill_disk_bytes", result.prefill_traffic.bytes_read / options_.repeats}};
      add_traffic(report, *engine, result.decode_traffic, rounds * options_.new_tokens);
      return print_json(metering_.with_report(with_engine_facts(std::move(report), *engine)));
    }
    if (options_.prompt_tokens > 0)
      write_output(describe_rate("prefill", options_.prompt_tokens, result.prefill) + "\n");
    if (options_.new_tokens > 0) {
      write_output(fmt::format("{}  {:.1f} GB/s\n",
                               describe_rate("decode", options_.new_tokens, result.decode),
                               result.decode_bytes_per_s / 1e9));
    }
    note("{} | loaded in {:.2f} s{}{}", describe(*engine), load_seconds,
         describe_traffic(*engine, result.decode_traffic, rounds * options_.new_tokens),
         describe_ranks(*engine));
  }

  void time_encoder() {
    bench_encoder(EncoderJob::of(*this, model_),
                  {given.contains("--prompt-tokens") ? std::optional(options_.prompt_tokens) : std::nullopt,
                   options_.sequences, given.contains("--repeats") ? options_.repeats : 30,
                   given.contains("--warmup") ? options_.warmup : 3},
                  metering_);
  }

  BenchmarkOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace zubda::cli
