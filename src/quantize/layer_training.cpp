#include "quantize/layer_training.h"

#include <numeric>
#include <random>

#include "base/progress.h"
#include "quantize/corpus.h"
#include "quantize/training/ridge_fit.h"
#include "quantize/training/trained_matrix.h"

namespace zubda {
namespace {

// How far, at most, training can move a code (in steps between levels) and a scale (as a share). With much
// more, the noise of single batches undoes what error feedback has gained.
constexpr float kCodeReach = 0.3F;
constexpr float kScaleReach = 0.05F;

constexpr float kRidge = 0.1F;
/// The fit's sums then take 1 GiB.
constexpr size_t kMostFittedColumns = 16384;

/// A token's error counts against the size of its hidden state, as the next norm will see it.
float weight_of(std::span<const float> target) { return 1 / (dot(target, target) + 1e-20F); }

size_t checked_sequences(size_t all) { return std::clamp<size_t>(all / 16, 1, 4); }

std::string describe(const Allocation& allocation) {
  std::string text;
  for (const auto& books : allocation.matrices) {
    for (const quant::Codebook* book : books) text += book->name;
    text += ',';
  }
  return text;
}

std::string record_name(size_t matrix) { return fmt::format("trained-{}", matrix); }

}  // namespace

/// One layer's weights: quantized ones that learn, and exact ones that stay.
class LayerTraining::Student final : public Learner {
 public:
  Student(const LayerTraining& training, size_t layer)
      : training_(training),
        from_(training.from_),
        model_(training.original_),
        layer_(layer),
        metric_(from_.statistics->output_metric(layer)) {
    for (const Matrix* matrix : model_.matrices_of(layer)) {
      const size_t index = matrix->number;
      if (training.allocation_.matrices[index].empty()) {
        exact_[index] = from_.inventory.read(index, from_.algebra.pool);
      } else {
        start_learning(index);
      }
    }
  }

  /// False if the cache does not have the whole layer.
  bool resume() {
    const auto is_kept = [&](const auto& entry) {
      return training_.cache_.find(record_name(entry.first)).has_value();
    };
    if (!training_.cache_.find(fmt::format("layer-{}", layer_)) || !std::ranges::all_of(learning_, is_kept))
      return false;
    for (auto& [index, matrix] : learning_) matrix.restore(*training_.trained(index), from_.algebra.pool);
    return true;
  }

  void train(std::span<const Activations> inputs, std::span<const Activations> targets, Progress& progress) {
    const size_t checked = checked_sequences(inputs.size());
    const auto check = [&] {
      double total = 0;
      for (size_t i = inputs.size() - checked; i < inputs.size(); ++i)
        total += compare(inputs[i], targets[i], false);
      return total;
    };
    const double before = check();
    std::vector<RoundedMatrix> untrained;
    for (const auto& [index, matrix] : learning_) untrained.push_back(matrix.rounded());
    refit_last_matrix(inputs.first(inputs.size() - checked), targets, check);

    std::vector<size_t> order(inputs.size() - checked);
    std::iota(order.begin(), order.end(), 0);
    std::mt19937_64 random(layer_);
    const size_t total = training_.epochs_ * order.size();

    for (size_t done = 0; done < total; ++done) {
      std::swap(order[done % order.size()],
                order[done % order.size() + random() % (order.size() - done % order.size())]);
      compare(inputs[order[done % order.size()]], targets[order[done % order.size()]], true);
      progress.advance(1);

      // The rates fall to zero in a straight line, and add up to the same over any number of steps.
      const float rate = 2 * static_cast<float>(total - done) / static_cast<float>(total * total);
      for (auto& [index, matrix] : learning_)
        matrix.step(kCodeReach * rate, kScaleReach * rate, from_.algebra.pool);
    }

    if (!(check() < before)) {
      auto earlier = untrained.begin();
      for (auto& [index, matrix] : learning_) matrix.restore(std::move(*earlier++), from_.algebra.pool);
    }
    for (const auto& [index, matrix] : learning_) {
      Record record;
      record.put(matrix.rounded().row_scales);
      record.put(matrix.rounded().groups);
      training_.cache_.keep(record_name(index), record);
    }
    training_.cache_.keep(fmt::format("layer-{}", layer_), {});
  }

  void advance(Activations& activations) {
    carry_on(activations, model_.record(layer_, activations, *this));
    model_.discard_record();
  }

 private:
  void start_learning(size_t index, const View& instead = {}) {
    const MatrixFacts& facts = from_.inventory.matrices[index];
    learning_.erase(index);
    learning_.try_emplace(index,
                          from_.rounder_for(*facts.site)
                              .round(facts.source, training_.allocation_.matrices[index], true, instead),
                          from_.statistics->input_scales(*facts.site), from_.algebra.pool);
  }

  /// A dense layer's output is linear in its last matrix, so least squares can make that matrix undo errors
  /// of everything before it, however far that moves its codes. `check` decides how much of the fit is taken.
  void refit_last_matrix(std::span<const Activations> inputs, std::span<const Activations> targets,
                         FunctionRef<double()> check) {
    std::vector<MatrixGroup> groups = model_.weights().matrices_of(layer_);
    std::erase_if(groups, [](const MatrixGroup& group) { return group.is_of_expert(); });
    if (groups.empty() || groups.back().input != MatrixGroup::Input::kPlain) return;
    const Matrix& last = *groups.back().members.back().matrix;
    if (last.rows != targets[0].hidden.columns || last.columns > kMostFittedColumns ||
        !learning_.contains(last.number))
      return;
    const Dense& weights = exact_[last.number] = from_.inventory.read(last.number, from_.algebra.pool);
    RidgeFit fit(from_.algebra, last.columns, last.rows);
    watched_ = &last;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Dense missing = Dense::copy_of(targets[i].hidden);
      add_scaled(model_.record(layer_, inputs[i], *this).hidden, -1, missing);
      model_.discard_record();
      std::vector<float> shares(missing.rows);
      for (size_t token = 0; token < missing.rows; ++token)
        shares[token] = weight_of(targets[i].hidden.row(token));
      fit.add(watched_inputs_, missing, shares);
    }
    watched_ = nullptr;
    const Dense change = fit.solve(kRidge);
    // The loss is a parabola in the share of the change, measured here at 0, 0.5 and 1.
    std::array<double, 3> losses{};
    for (double& loss : losses) {
      loss = check();
      add_scaled(change, 0.5F, weights);
    }
    const double curve = losses[0] - 2 * losses[1] + losses[2];
    if (curve > 0) {
      const double share = std::clamp(0.5 + 0.25 * (losses[0] - losses[2]) / curve, 0.0, 1.5);
      add_scaled(change, static_cast<float>(share - 1.5), weights);
      start_learning(last.number, weights);
    }
    exact_.erase(last.number);
  }

  void multiply(const Matrix& matrix, bool backward, const View& in, const View& out) override {
    const size_t index = matrix.number;
    const View weights = exact_.contains(index) ? View(exact_.at(index)) : learning_.at(index).weights();
    from_.algebra.multiply(in, backward ? weights : weights.transposed(), out, Update::kAdd);
  }

  void on_inputs(const Matrix& matrix, const View& inputs) override {
    if (&matrix == watched_) watched_inputs_ = Dense::copy_of(inputs);
  }

  void on_products(const View& inputs, std::span<const ProductGradient> products) override {
    for (const auto& [matrix, outputs] : products) {
      const auto found = learning_.find(matrix->number);
      if (found != learning_.end())
        from_.algebra.multiply(inputs.transposed(), outputs, found->second.transposed_gradient(),
                               Update::kAdd);
    }
  }

  /// The KL divergence that the layer's error is expected to cause.
  double compare(const Activations& input, const Activations& target, bool learn) {
    Activations outputs = model_.record(layer_, input, *this);
    const Dense& errors = outputs.hidden;
    add_scaled(target.hidden, -1, errors);
    Activations gradients = {input.tokens, Dense(errors.rows, errors.columns), std::move(outputs.shared)};
    from_.algebra.multiply(errors, metric_.hidden, gradients.hidden, Update::kSet);
    double loss = 0;
    for (size_t token = 0; token < errors.rows; ++token) {
      const float weight = weight_of(target.hidden.row(token));
      for (float& value : gradients.hidden.row(token)) value *= weight;
      loss += dot(gradients.hidden.row(token), errors.row(token));
    }
    for (const auto& [link, costs] : metric_.shared) {
      const Dense& shared = gradients.shared.at(link);
      add_scaled(target.shared.at(link), -1, shared);
      for (size_t token = 0; token < shared.rows; ++token) {
        for (size_t column = 0; column < costs.size(); ++column) {
          float& error = shared.at(token, column);
          loss += costs[column] * error * error;
          error *= costs[column];
        }
      }
    }
    learn ? model_.reverse(layer_, gradients) : model_.discard_record();
    return loss / static_cast<double>(errors.rows);
  }

  const LayerTraining& training_;
  const Ingredients& from_;
  LayeredModel& model_;
  size_t layer_;
  OutputMetric metric_;
  std::map<size_t, Dense> exact_;
  std::map<size_t, TrainedMatrix> learning_;
  const Matrix* watched_ = nullptr;
  Dense watched_inputs_;
};

LayerTraining::LayerTraining(const Ingredients& ingredients, LayeredModel& original,
                             const Allocation& allocation, std::span<const Tokens> sequences, size_t epochs)
    : from_(ingredients),
      original_(original),
      allocation_(allocation),
      sequences_(sequences),
      epochs_(epochs),
      cache_(ingredients.statistics->cache().with(as_text(sequences) + describe(allocation) +
                                                  std::to_string(epochs))) {}

void LayerTraining::run(const Path& untrained_file) {
  const size_t layers = original_.config().layers.size();
  std::vector<Activations> targets = original_.embed(sequences_);
  const ModelTensors untrained = ModelTensors::open(untrained_file);
  std::vector<Activations> inputs =
      LayeredModel(untrained, original_.config(), WeightForm::kLossless, from_.algebra, sequences_[0].size())
          .embed(sequences_);
  const size_t per_layer = epochs_ * sequences_.size();
  Progress progress("Training", layers * per_layer, Progress::Unit::kItems);
  for (size_t layer = 0; layer < layers; ++layer) {
    original_.advance(layer, targets);
    original_.drop_weights();
    Student student(*this, layer);
    if (student.resume()) {
      progress.restart_at((layer + 1) * per_layer);
    } else {
      student.train(inputs, targets, progress);
      progress.advance(epochs_ * checked_sequences(inputs.size()));
    }
    for (size_t i = 0; layer + 1 < layers && i < inputs.size(); ++i) student.advance(inputs[i]);
  }
}

std::optional<RoundedMatrix> LayerTraining::trained(size_t matrix) const {
  const MatrixFacts& facts = from_.inventory.matrices[matrix];
  if (from_.inventory.sites[*facts.site].layer == original_.config().layers.size()) return std::nullopt;
  Record record = cache_.require(record_name(matrix));
  RoundedMatrix rounded(facts.source.view.rows, facts.source.view.columns, allocation_.matrices[matrix]);
  rounded.row_scales = record.take<float>();
  rounded.groups = record.take<quant::Group>();
  return rounded;
}

}  // namespace zubda
