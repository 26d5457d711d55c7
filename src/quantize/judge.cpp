#include "quantize/judge.h"

#include "base/error.h"
#include "base/float16.h"
#include "base/progress.h"
#include "engine/benchmark.h"

namespace zubda {
namespace {

/// A candidate in our own format is a bare file, with no config beside it yet.
DecoderConfig config_of(const ModelTensors& candidate, const DecoderConfig& original) {
  return candidate.quantized() ? original : DecoderConfig::load(*open_source(candidate.path()));
}

std::vector<Dense> read_through(LayeredModel& model, std::span<const Tokens> sequences,
                                std::string_view label) {
  Progress progress(label, model.config().layers.size(), Progress::Unit::kItems);
  std::vector<Activations> states = model.embed(sequences);
  for (size_t layer = 0; layer < model.config().layers.size(); ++layer) {
    model.advance(layer, states);
    progress.advance(1);
  }
  model.drop_weights();
  std::vector<Dense> hidden;
  hidden.reserve(states.size());
  for (Activations& state : states) hidden.push_back(std::move(state.hidden));
  return hidden;
}

}  // namespace

Judge::Judge(const ModelTensors& original, const DecoderConfig& config, const Algebra& algebra,
             std::vector<Tokens> sequences, const WorkCache& model_cache, uint64_t room)
    : algebra_(algebra),
      sequences_(std::move(sequences)),
      room_(room),
      original_(original, config, WeightForm::kLossless, algebra, sequences_[0].size()) {
  original_.limit_weights(room);
  const WorkCache cache = model_cache.with(as_text(sequences_));
  if (std::optional<Record> record = cache.find("outputs")) {
    for (const Tokens& tokens : sequences_)
      std::ranges::copy(record->take<float>(), expected_.emplace_back(tokens.size(), config.hidden).data);
    return;
  }
  expected_ = read_through(original_, sequences_, "Running the original");
  Record record;
  for (const Dense& hidden : expected_)
    record.put(std::vector(hidden.values().begin(), hidden.values().end()));
  cache.keep("outputs", record);
}

Quality Judge::compare(const Path& candidate) {
  return compare_with(original_, expected_, algebra_, sequences_, candidate, room_);
}

Quality compare_with(LayeredModel& original, std::span<const Dense> expected, const Algebra& algebra,
                     std::span<const Tokens> sequences, const Path& candidate, uint64_t room) {
  const ModelTensors tensors = ModelTensors::open(candidate);
  const size_t length = sequences[0].size();
  LayeredModel model(tensors, config_of(tensors, original.config()), WeightForm::kLossless, algebra, length);
  model.limit_weights(room);
  const std::vector<Dense> hidden = read_through(model, sequences, "Running a candidate");
  model.hold_head();
  original.hold_head();
  Quality quality;
  for (size_t i = 0; i < sequences.size(); ++i) {
    for (size_t first = length / 2; first + 1 < length; first += LayeredModel::kPredictedRows) {
      std::vector<TokenComparison> tokens(std::min(LayeredModel::kPredictedRows, length - 1 - first));
      const View wanted = original.predict(expected[i].some_rows(first, tokens.size())).second;
      const View logits = model.predict(hidden[i].some_rows(first, tokens.size())).second;
      algebra.pool.run(tokens.size(), [&](size_t row, size_t /*thread*/) {
        if (!all_finite(wanted.row(row)) || !all_finite(logits.row(row)))
          fail("the model gave NaN or infinite logits on the held-out text; check the model");
        tokens[row] = compare_token(wanted.row(row), logits.row(row), sequences[i][first + row + 1]);
      });
      for (const TokenComparison& token : tokens) quality.add(token);
    }
  }
  original.drop_weights();
  return quality;
}

std::optional<double> measure_decoding(const Path& candidate, const DecoderConfig& config, Runtime& runtime) {
  constexpr uint64_t kEngineBytes = 128 << 20;
  runtime.count_process();
  if (File::open(candidate).size() + kEngineBytes > runtime.ram.left() / 4 * 3) return std::nullopt;
  const ModelTensors tensors = ModelTensors::open(candidate);
  Engine engine(runtime, tensors, config_of(tensors, config), {.batch = 1});
  return run_benchmark(engine, {.prompt_tokens = 0, .new_tokens = std::min<size_t>(8, engine.context())})
      .decode.median;
}

}  // namespace zubda
