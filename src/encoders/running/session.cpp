#include "encoders/running/session.h"

#include <algorithm>

#include "base/error.h"
#include "base/float16.h"
#include "base/interrupt.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/units.h"

namespace zubda::encoders {
namespace {

/// Code that has yet to run, and results on their way out.
constexpr uint64_t kLaterBytes = 5'000'000;
/// Decodes a JPEG of 2 million pixels.
constexpr uint64_t kLeastDecodingBytes = 16'000'000;
/// For 50 million pixels.
constexpr uint64_t kAmpleDecodingBytes = 200'000'000;
/// Tokenizes a few pages.
constexpr uint64_t kTokenizingBytesPerThread = 2'000'000;

/// For decoding or tokenizing.
uint64_t ample_preparing_bytes(const Model& model) {
  return model.text ? model.text->ample_bytes() : kAmpleDecodingBytes;
}

uint64_t least_preparing_bytes(const Model& model, size_t threads) {
  if (!model.text) return kLeastDecodingBytes;
  return std::max(threads * kTokenizingBytesPerThread,
                  std::min(model.text->ample_bytes(), kLeastDecodingBytes));
}

}  // namespace

Session::Session(Runtime& runtime, std::vector<const Model*> models, const SessionOptions& options)
    : models_(std::move(models)),
      instruction_set_(cpu::choose_instruction_set(options.isa)),
      pool_(runtime.pool),
      capacity_(runtime.ram.capacity()) {
  const uint64_t others = runtime.ram.taken();
  ram_ = runtime.ram.reserve(0, options.most_bytes);
  const uint64_t budget = std::min(capacity_, others + bytes_of(ram_));
  const cpu::KernelTable& kernels = *instruction_set_.kernels;
  const uint64_t least_decoding = least_preparing_bytes(*models_[0], pool_.size());
  const uint64_t fixed = others + kLaterBytes + least_decoding;
  uint64_t weights = 0;
  for (const Model* model : models_) weights += Runner::weight_bytes(model->graph, kernels);
  const auto needed = [&](size_t batch) {
    uint64_t bytes = fixed;
    for (const Model* model : models_)
      bytes += Runner::working_bytes(model->graph, kernels, pool_.size(), batch) + item_bytes(*model, batch);
    return bytes;
  };
  // A batch shares the reading of weights, so it gives way only to half of the budget.
  size_t batch = options.batch != 0 ? options.batch : Runner::usual_batch(models_[0]->graph);
  while (options.batch == 0 && batch > 1 && needed(batch) > budget - std::min(weights, budget / 2))
    batch /= 2;
  if (const uint64_t least = std::max(needed(batch), peak_resident_bytes());
      needed(batch) > budget || least > capacity_) {
    fail("{} is too little memory: this needs {}M{}; raise --ram", format_bytes(capacity_),
         divide_up(least, 1'000'000) + 1, batch > 1 ? ", or a smaller --batch" : "");
  }
  uint64_t spare = budget - needed(batch);
  const uint64_t ample = ample_preparing_bytes(*models_[0]);
  const uint64_t reserved = std::min(spare / 4, ample - std::min(ample, least_decoding));
  spare -= reserved;
  uint64_t streamed = 0;
  for (const Model* model : models_) {
    const uint64_t held = std::min(spare, Runner::weight_bytes(model->graph, kernels));
    streamed += runners_.emplace_back(std::make_unique<Runner>(model->graph, kernels, pool_, batch, held))
                    ->streamed_bytes();
    spare -= held;
  }
  decoding_bytes_ = least_decoding + reserved + spare;
  if (streamed != 0)
    note("To stay within {}, {} of weights are read again for each batch of {}", format_bytes(capacity_),
         format_bytes(streamed), batch);
}

uint64_t Session::ample_bytes(const Model& model, const std::string& isa, size_t threads) {
  const cpu::KernelTable& kernels = *cpu::choose_instruction_set(isa).kernels;
  const uint64_t decoding = model.text ? least_preparing_bytes(model, threads) : kAmpleDecodingBytes / 2;
  return 2 * kLaterBytes + decoding + Runner::weight_bytes(model.graph, kernels) +
         Runner::working_bytes(model.graph, kernels, threads, Runner::usual_batch(model.graph));
}

uint64_t Session::item_bytes(const Model& model, size_t count) {
  const Graph& graph = model.graph;
  constexpr uint64_t kRecordBytes = 512;
  return count *
         (kRecordBytes + 4 * (graph.shape_of(0).rows() + graph.shape_of(graph.features).channels +
                              2 * graph.nodes.back().shape.rows() * graph.nodes.back().shape.channels));
}

void Session::run(std::span<const Example> examples, std::span<const size_t> outputs,
                  FunctionRef<void(const Result&)> receive) {
  const size_t batch = runner().batch();
  for (size_t first = 0; first < examples.size(); first += batch)
    run_batch(examples.subspan(first, std::min(batch, examples.size() - first)), outputs, receive);
}

void Session::run_batch(std::span<const Example> examples, std::span<const size_t> outputs,
                        FunctionRef<void(const Result&)> receive) {
  throw_if_interrupted();
  std::vector<Result> results;
  results.reserve(examples.size());
  for (const Example& example : examples) results.push_back({example, {}, {}});
  std::vector<std::vector<float>> values(models_.size());
  std::vector<Item> items;
  for (size_t number = 0; number < models_.size(); ++number) {
    const Model& model = *models_[number];
    items.assign(examples.size(), {});
    pool_.run(items.size(), [&](size_t item, size_t /*thread*/) {
      items[item] = model.prepare(examples[item], decoding_bytes_ / pool_.size());
    });
    std::vector<Result*> usable;
    for (size_t item = 0; item < items.size(); ++item) {
      // A large input may fit once it is alone.
      if (!items[item].problem.empty() && examples[item].problem.empty() && pool_.size() > 1) {
        throw_if_interrupted();
        release_freed_memory();
        items[item] = model.prepare(examples[item], decoding_bytes_);
        release_freed_memory();
      }
      if (!results[item].cut) results[item].tokens = items[item].ids.size();
      results[item].cut |= items[item].cut;
      items[item].problem.empty() ? usable.push_back(&results[item])
                                  : void(results[item].problem = items[item].problem);
    }
    std::erase_if(items, [](const Item& item) { return !item.problem.empty(); });
    const Stopwatch clock;
    values[number] = runners_[number]->run(items, outputs[number]);
    if (number == 0) running_seconds_ += clock.seconds();
    const Shape& shape = model.graph.shape_of(outputs[number]);
    for (size_t item = 0, first = 0; item < usable.size(); ++item) {
      const size_t rows = items[item].rows_in(shape);
      const auto output = std::span(values[number]).subspan(first, rows * model.width_of(outputs[number]));
      first += rows * shape.channels;
      usable[item]->ids = items[item].ids;
      usable[item]->last_text = items[item].last_text;
      if (all_finite(usable[item]->outputs.emplace_back(output))) continue;
      usable[item]->problem = "the model's result is not finite; its weights may be damaged";
      usable[item]->model_failed = true;
    }
  }
  for (Result& result : results) {
    if (!result.problem.empty()) result.outputs.clear();
    receive(result);
  }
}

double Session::bits_per_weight() const {
  const Graph& graph = models_[0]->graph;
  return 8 * static_cast<double>(graph.stored_bytes()) / static_cast<double>(graph.parameters());
}

void Session::describe(Json::Object& report) const {
  const Graph& graph = models_[0]->graph;
  report.insert(report.end(), {{"weight_form", graph.form()},
                               {"lossy", models_[0]->quantized()},
                               {"weight_bytes", graph.stored_bytes()},
                               {"bits_per_weight", bits_per_weight()},
                               {"streamed_bytes", runners_[0]->streamed_bytes()},
                               {"peak_rss_bytes", peak_resident_bytes()},
                               {"ram_bytes", capacity_},
                               {"isa", instruction_set_.name},
                               {"threads", pool_.size()}});
}

std::string Session::describe() const {
  const Graph& graph = models_[0]->graph;
  return fmt::format("{} weights, {} | peak memory {} | {}, {}", graph.form(),
                     format_bytes(graph.stored_bytes()), format_bytes(peak_resident_bytes()),
                     instruction_set_.name, counted(pool_.size(), "thread"));
}

}  // namespace zubda::encoders
