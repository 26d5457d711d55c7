#include <algorithm>

#include "base/error.h"
#include "base/percentile.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "base/units.h"
#include "cli/encoders/encoder_job.h"
#include "encoders/running/latency.h"

namespace zubda::cli {

void bench_encoder(EncoderJob job, const EncoderBenchOptions& options, Metering& metering) {
  const Stopwatch clock;
  const encoders::Model model = job.open();
  const bool takes_images = model.graph.takes_images();
  if (takes_images && options.tokens)
    fail_usage("--prompt-tokens is not for a model of pictures; leave it out");
  const size_t tokens = options.tokens.value_or(std::min(encoders::kUsualTimedTokens, model.most_tokens()));
  if (tokens == 0 || tokens > model.most_tokens())
    fail_usage("--prompt-tokens must be from 1 to {} for this model", model.most_tokens());
  if (job.engine.batch == 0) job.engine.batch = options.items;
  // All the items and their results are held, whatever the batch.
  const std::unique_ptr<encoders::Session> session =
      job.load_session({&model}, metering, encoders::Session::item_bytes(model, options.items));
  const double load_seconds = clock.seconds();
  const std::vector<encoders::Item> items = model.made_up_items(options.items, tokens);

  time_runs(session->runner(), items, options.warmup);
  Meter::Region request = region_of(metering.meter(), "request");
  const std::vector<double> seconds = time_runs(session->runner(), items, options.repeats);
  request.stop();
  metering.count(options.repeats * options.items, 0, 0);
  const double latency = median(seconds);
  const double rate = static_cast<double>(options.items) / latency;
  if (job.json) {
    Json::Object report = {{"latency_ms", 1000 * latency},
                           {"items_per_s", rate},
                           {"latencies_seconds", Json::Array(seconds.begin(), seconds.end())},
                           {"load_seconds", load_seconds},
                           {"sequences", options.items},
                           {"prompt_tokens", takes_images ? Json() : Json(tokens)},
                           {"repeats", options.repeats}};
    session->describe(report);
    return print_json(metering.with_report(std::move(report)));
  }
  const auto [fastest, slowest] = std::ranges::minmax(seconds);
  write_output(fmt::format("{:.2f} ms ({:.2f} to {:.2f}) for {}: {:.1f} a second\n", 1000 * latency,
                           1000 * fastest, 1000 * slowest,
                           takes_images
                               ? counted(options.items, "picture")
                               : fmt::format("{} of {} tokens", counted(options.items, "text"), tokens),
                           rate));
  note("{} | loaded in {:.2f} s", session->describe(), load_seconds);
}

}  // namespace zubda::cli
