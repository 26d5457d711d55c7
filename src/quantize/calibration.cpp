#include "quantize/calibration.h"

#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/float16.h"
#include "base/progress.h"
#include "base/units.h"
#include "quantize/corpus.h"

// One pass forward keeps each layer's inputs on disk. One pass backward carries a random gradient whose
// covariance is the Fisher information of the model's own predictions, so that its square measures effects on
// the KL divergence.

namespace zubda {

/// Every expert is treated as if it had also had this share of the average expert's tokens.
constexpr float kExpertFallback = 0.25F;
/// Pairs of sampled tokens in each position's gradient.
constexpr size_t kSampledPairs = 8;
/// The way back through a layer takes about so many times as long as the way forward.
constexpr size_t kReverseCost = 4;

class Calibration final : private Learner {
 public:
  Calibration(LayeredModel& model, const Inventory& inventory, const Algebra& algebra,
              std::span<const Tokens> sequences, uint64_t sum_bytes, Statistics& out)
      : model_(model),
        inventory_(inventory),
        algebra_(algebra),
        sequences_(sequences),
        sum_bytes_(sum_bytes),
        out_(out),
        layers_(model.config().layers.size()),
        spill_(out.cache_.temporary()),
        progress_("Calibrating", (1 + kReverseCost) * layers_ * sequences.size(), Progress::Unit::kItems) {}

  void run() {
    states_ = model_.embed(sequences_);
    spilled_bytes_ = states_[0].hidden.values().size_bytes();
    spilled_columns_ = states_[0].hidden.columns;
    require_disk_room();
    for (size_t layer = 0; layer < layers_; ++layer) {
      for (size_t i = 0; i < states_.size(); ++i)
        spill_.write_at(spill_offset(layer, i), std::as_bytes(states_[i].hidden.values()));
      const Stopwatch clock;
      model_.advance(layer, states_);
      if (layer == 0) note_forecast(clock.seconds());
      progress_.advance(states_.size());
    }
    for (const size_t site : sites_in(layers_)) open(site, SiteSums::span_in(inventory_, layers_));
    model_.hold_head();
    for (Activations& state : states_)
      gradients_.push_back({state.tokens, seed_gradient(std::exchange(state.hidden, {}))});
    model_.drop_weights();
    std::map<size_t, SiteSums> ends = std::exchange(sums_, {});
    for (size_t layer = resume(); layer-- > 0;) {
      reverse_layer(layer);
      save(layer);
    }
    for (size_t i = 0; i < 2 * gradients_.size(); ++i) out_.cache_.drop(gradient_name(i % 2, i / 2));

    sums_ = std::move(ends);
    add_lookups(model_.weights().embedding, model_.config().embedding_scale, true);
    if (model_.weights().positions.rows != 0) add_lookups(model_.weights().positions, 1, false);
    close();
  }

 private:
  void require_disk_room() const {
    // Each layer's inputs, and two layers' gradients.
    const uint64_t needed = spill_offset(layers_ + 2, 0);
    const uint64_t available = std::filesystem::space(out_.cache_.folder()).available;
    if (needed > available)
      fail(
          "calibration needs at least {} in {}, whose disk has {} free; give --cache another place, or lower "
          "--calibration-tokens",
          format_bytes(needed), out_.cache_.folder().string(), format_bytes(available));
  }

  void note_forecast(double layer_seconds) const {
    // Rounding and checking a size take about as long as a pass forward over so many tokens.
    constexpr double kSizeTokens = 30000;
    const double pass = layer_seconds * static_cast<double>(layers_);
    const double size = pass * kSizeTokens / static_cast<double>(sequences_.size() * sequences_[0].size());
    if (pass < 10) return;
    note("Calibrating will take about {}, and each size that is tried about {} more",
         format_duration((1 + kReverseCost) * pass), format_duration(size));
  }

  uint64_t spill_offset(size_t layer, size_t sequence) const {
    return (layer * states_.size() + sequence) * spilled_bytes_;
  }
  Dense spilled(size_t layer, size_t sequence) const {
    Dense hidden(sequences_[0].size(), spilled_columns_);
    spill_.read_at(spill_offset(layer, sequence), std::as_writable_bytes(hidden.values()));
    return hidden;
  }

  /// Two layers' gradients are kept in turn, so that one is always whole.
  static std::string gradient_name(size_t layer, size_t sequence) {
    return fmt::format("gradient-{}-{}", layer % 2, sequence);
  }

  void save(size_t layer) const {
    for (size_t i = 0; layer != 0 && i < gradients_.size(); ++i) {
      Record record;
      record.put(std::vector{layer});
      gradients_[i].put_into(record);
      out_.cache_.keep(gradient_name(layer, i), record);
    }
  }

  /// The lowest layer that is done, or their count.
  size_t resume() {
    const auto layer_of = [&](size_t turn, size_t sequence) {
      std::optional<Record> record = out_.cache_.find(gradient_name(turn, sequence));
      return record ? record->take<size_t>().at(0) : layers_;
    };
    size_t done = layers_;
    for (const size_t turn : {0, 1}) {
      const size_t layer = layer_of(turn, 0);
      bool is_whole = layer < done;
      for (size_t i = 1; is_whole && i < gradients_.size(); ++i) is_whole = layer_of(turn, i) == layer;
      if (is_whole) done = layer;
    }
    if (done == layers_ || !out_.load(inventory_, done, layers_)) return layers_;
    for (size_t i = 0; i < gradients_.size(); ++i) {
      Record record = out_.cache_.require(gradient_name(done, i));
      record.take<size_t>();
      gradients_[i] = Activations::take_from(record, sequences_[i]);
    }
    note("Going on with calibration, of which {} of {} layers are done", layers_ - done, layers_);
    progress_.restart_at((layers_ + kReverseCost * (layers_ - done)) * gradients_.size());
    return done;
  }

  void multiply(const Matrix& matrix, bool backward, const View& in, const View& out) override {
    model_.multiply(matrix, backward, in, out);
  }

  void on_products(const View& inputs, std::span<const ProductGradient> products) override {
    const std::optional<size_t> site = inventory_.matrices[products[0].matrix->number].site;
    if (!site) return;
    const auto sums = sums_.find(*site);
    const std::vector<size_t>& members = inventory_.sites[*site].matrices;
    std::vector<float> token_weights(inputs.rows);
    for (const auto& [matrix, outputs] : products) {
      if (sums != sums_.end())
        sums->second.add_gradients(algebra_, std::ranges::find(members, matrix->number) - members.begin(),
                                   outputs);
      std::ranges::transform(token_weights, algebra_.energies(outputs), token_weights.begin(), std::plus());
    }
    if (sums != sums_.end()) sums->second.add_inputs(algebra_, inputs, token_weights);
    if (const auto pool = pooled_.find(inventory_.sites[*site].kind); pool != pooled_.end() && is_first_pass_)
      add_energies(inputs, token_weights, pool->second);
  }

  std::vector<size_t> sites_in(size_t layer) const {
    std::vector<size_t> sites;
    for (size_t site = 0; site < inventory_.sites.size(); ++site) {
      if (inventory_.sites[site].layer == layer) sites.push_back(site);
    }
    return sites;
  }

  void open(size_t site, size_t span) { sums_.try_emplace(site, inventory_, inventory_.sites[site], span); }

  void close() {
    for (; !sums_.empty(); sums_.erase(sums_.begin())) {
      auto& [index, sums] = *sums_.begin();
      const InputSite& site = inventory_.sites[index];
      if (const auto pool = pooled_.find(site.kind); pool != pooled_.end())
        sums.add_to_diagonal(pool->second);
      SiteStatistics found = sums.finish(algebra_, states_.size() * sequences_[0].size());
      Record record;
      found.feedback.put_into(record);
      out_.cache_.keep(fmt::format("feedback-{}", index), record);
      record = {};
      record.put(found.input_scales);
      out_.input_scales_[index] = std::move(found.input_scales);
      for (size_t member = 0; member < site.matrices.size(); ++member) {
        const Sensitivity& own = out_.sensitivities_[site.matrices[member]] =
            std::move(found.matrices[member]);
        if (!all_finite(own.panels)) {
          fail("{} has weights too large to calibrate; check the model, or use --method dynamic",
               quote(inventory_.matrices[site.matrices[member]].source.view.name()));
        }
        record.put(own.panels);
        record.put(std::vector{own.inputs});
      }
      out_.cache_.keep(fmt::format("site-{}", index), record);
    }
  }

  /// The difference of two sampled tokens' rows has the covariance of the gradient at the head's input, twice
  /// over.
  Dense seed_gradient(const Dense& hidden) {
    const Matrix& head = model_.weights().head.matrix;
    SiteSums& sums = sums_.at(*inventory_.matrices[head.number].site);
    const float scale = model_.weights().logit_scale;
    Dense gradient(hidden.rows, hidden.columns);
    std::vector<double> cumulative(head.rows);
    MatrixReader reader;
    for (size_t first = 0; first < hidden.rows; first += LayeredModel::kPredictedRows) {
      const View part = hidden.some_rows(first, std::min(LayeredModel::kPredictedRows, hidden.rows - first));
      const auto [inputs, logits] = model_.predict(part);
      const Dense at_inputs(part.rows, part.columns);
      std::vector<float> token_weights;
      for (size_t token = 0; token < part.rows; ++token) {
        const std::span<float> odds = logits.row(token);
        algebra_.kernels.exponentiate(odds.data(), std::ranges::max(odds), round_up(odds.size(), kPanelRows));
        std::inclusive_scan(odds.begin(), odds.end(), cumulative.begin(), std::plus(), 0.0);
        if (!std::isfinite(cumulative.back()))
          fail("the model gave NaN or infinite logits on the calibration text; check the model");
        const auto inverse = static_cast<float>(1 / cumulative.back());
        const std::span<float> rows = sums.row_weights(0);
        for (size_t row = 0; row < odds.size(); ++row)
          rows[row] += scale * scale * odds[row] * inverse * (1 - odds[row] * inverse);
        token_weights.push_back(scale * scale * std::max(0.0F, 1 - dot(odds, odds) * inverse * inverse));
        for (size_t draw = 0; draw < 2 * kSampledPairs; ++draw) {
          const double point = static_cast<double>(random_() >> 11) * 0x1p-53 * cumulative.back();
          const size_t row = std::ranges::lower_bound(cumulative, point) - cumulative.begin();
          add_scaled({reader.read_floats(inventory_.matrices[head.number].source.view, row, 1), 1,
                      head.columns, head.columns},
                     (draw % 2 == 0 ? scale : -scale) / std::sqrt(2.0F * kSampledPairs),
                     at_inputs.some_rows(token, 1));
        }
      }
      sums.add_inputs(algebra_, inputs, token_weights);
      copy(model_.reverse_final_norm(part, at_inputs), gradient.some_rows(first, part.rows));
    }
    return gradient;
  }

  void reverse_layer(size_t layer) {
    const std::vector<size_t> sites = sites_in(layer);
    const size_t span = SiteSums::span_in(inventory_, layer);
    std::map<InputSite::Kind, size_t> experts;
    for (const size_t index : sites) {
      const InputSite& site = inventory_.sites[index];
      if (site.kind != InputSite::Kind::kPlain && experts[site.kind]++ == 0)
        pooled_[site.kind].resize(site.columns);
    }
    model_.hold_both_ways(layer);
    is_first_pass_ = true;
    for (size_t next = 0; is_first_pass_ || next < sites.size(); is_first_pass_ = false) {
      for (uint64_t bytes = 0; next < sites.size(); open(sites[next++], span)) {
        bytes += SiteSums::bytes_for(inventory_, inventory_.sites[sites[next]], span);
        if (bytes > sum_bytes_ && !sums_.empty()) break;
      }
      next < sites.size() ? pass_again(layer) : pass_for_good(layer);
      for (const auto& [kind, count] : std::exchange(experts, {})) share_out(kind, count);
      close();
    }
    model_.drop_weights();
    pooled_.clear();
  }

  Activations record(size_t layer, size_t sequence) {
    states_[sequence].hidden = spilled(layer, sequence);
    Activations outputs = model_.record(layer, states_[sequence], *this);
    states_[sequence].hidden = {};
    return outputs;
  }

  /// Leaves the gradients as they are, for another pass.
  void pass_again(size_t layer) {
    for (size_t i = 0; i < states_.size(); ++i) {
      record(layer, i);
      Activations gradients = {sequences_[i], Dense::copy_of(gradients_[i].hidden)};
      for (const auto& [link, rows] : gradients_[i].shared) gradients.shared[link] = Dense::copy_of(rows);
      model_.reverse(layer, gradients);
    }
  }

  void pass_for_good(size_t layer) {
    const Dense metric(gradients_[0].hidden.columns, gradients_[0].hidden.columns);
    const auto twice_the_tokens = static_cast<float>(2 * states_.size() * sequences_[0].size());
    std::map<size_t, std::vector<float>> shared_costs;
    for (size_t i = 0; i < states_.size(); ++i) {
      const Activations outputs = record(layer, i);
      std::vector<float> sizes = algebra_.energies(outputs.hidden);
      for (float& size : sizes) size = std::sqrt(size / twice_the_tokens);
      algebra_.add_rounded_products(gradients_[i].hidden, sizes, metric);
      for (const auto& [link, values] : outputs.shared) {
        const Dense& gradient = gradients_[i].shared.at(link);
        std::vector<float>& costs = shared_costs.try_emplace(link, values.columns).first->second;
        for (size_t token = 0; token < values.rows; ++token) {
          for (size_t column = 0; column < costs.size(); ++column)
            costs[column] += gradient.at(token, column) * gradient.at(token, column) / twice_the_tokens;
        }
      }
      model_.reverse(layer, gradients_[i]);
      progress_.advance(kReverseCost);
    }
    std::vector<float> lower;
    for (size_t row = 0; row < metric.rows; ++row)
      lower.insert(lower.end(), &metric.at(row, 0), &metric.at(row, row) + 1);
    Record record;
    std::vector<uint64_t> numbers = {metric.rows};  // And then the links.
    for (const auto& [link, costs] : shared_costs) numbers.push_back(link);
    record.put(numbers);
    record.put(lower);
    for (const auto& [link, costs] : shared_costs) record.put(costs);
    out_.cache_.keep(fmt::format("metric-{}", layer), record);
  }

  /// Turns all experts' energies into what each is given.
  void share_out(InputSite::Kind kind, size_t experts) {
    std::vector<float>& pooled = pooled_[kind];
    for (float& energy : pooled) energy *= kExpertFallback / static_cast<float>(experts);
    if (kind != InputSite::Kind::kExpertInner) return;
    // Each expert's inner columns are its own, so only their usual size carries over.
    std::ranges::sort(pooled);
    std::ranges::fill(pooled, float{pooled[pooled.size() / 2]});
  }

  /// An error in a row that is looked up counts the same in every direction.
  void add_lookups(const Matrix& table, float scale, bool by_token) {
    SiteSums& sums = sums_.at(*inventory_.matrices[table.number].site);
    const std::span<float> rows = sums.row_weights(0);
    std::vector<float> energies(table.columns);
    std::vector<float> uses(table.rows);
    for (size_t i = 0; i < states_.size(); ++i) {
      // Every residual stream starts as the row.
      const View streams = gradients_[i].hidden;
      const Dense sum(streams.rows, table.columns);
      for (size_t first = 0; first < streams.columns; first += table.columns)
        add_scaled(streams.some_columns(first, table.columns), 1, sum);
      for (size_t token = 0; token < sum.rows; ++token) {
        const std::span<const float> gradient = sum.row(token);
        for (size_t column = 0; column < gradient.size(); ++column)
          energies[column] += scale * scale * gradient[column] * gradient[column];
        uses[by_token ? sequences_[i][token] : model_.config().first_position_row + token] +=
            dot(gradient, gradient);
      }
    }
    sums.add_to_diagonal(energies);
    // A tied table's two uses get equal say in which rows matter.
    const double as_head = std::accumulate(rows.begin(), rows.end(), 0.0);
    const double balance =
        as_head > 0 ? as_head / (std::accumulate(uses.begin(), uses.end(), 0.0) + 1e-30) : 1;
    for (size_t row = 0; row < rows.size(); ++row) rows[row] += static_cast<float>(uses[row] * balance);
  }

  LayeredModel& model_;
  const Inventory& inventory_;
  const Algebra& algebra_;
  std::span<const Tokens> sequences_;
  uint64_t sum_bytes_;
  Statistics& out_;
  size_t layers_;
  File spill_;
  Progress progress_;
  std::mt19937_64 random_{1};
  size_t spilled_bytes_ = 0;
  size_t spilled_columns_ = 0;
  std::vector<Activations> states_;  ///< By sequence. On the way back, only what layers share stays here.
  std::vector<Activations> gradients_;
  std::map<size_t, SiteSums> sums_;
  std::map<InputSite::Kind, std::vector<float>> pooled_;  ///< The energies of a layer's experts' inputs.
  bool is_first_pass_ = true;
};

Statistics::Statistics(LayeredModel& model, const Inventory& inventory, const Algebra& algebra,
                       std::span<const Tokens> sequences, const WorkCache& model_cache, uint64_t sum_bytes)
    : cache_(model_cache.with(as_text(sequences) + (inventory.sites[0].basis.is_rotated ? "" : "GGUF"))),
      sensitivities_(inventory.matrices.size()),
      input_scales_(inventory.sites.size()) {
  if (load(inventory, 0, model.config().layers.size() + 1)) {
    note("Reusing the statistics in {}", cache_.folder().string());
    return;
  }
  Calibration(model, inventory, algebra, sequences, sum_bytes, *this).run();
  note("The statistics are kept in {}, for other budgets", cache_.folder().string());
}

bool Statistics::load(const Inventory& inventory, size_t first_layer, size_t end_layer) {
  for (size_t layer = first_layer; layer < std::min(end_layer, inventory.sites.back().layer); ++layer) {
    if (!cache_.find(fmt::format("metric-{}", layer))) return false;
  }
  for (size_t index = 0; index < inventory.sites.size(); ++index) {
    const InputSite& site = inventory.sites[index];
    if (site.layer < first_layer || site.layer >= end_layer) continue;
    std::optional<Record> record = cache_.find(fmt::format("site-{}", index));
    if (!record || !cache_.find(fmt::format("feedback-{}", index))) return false;
    input_scales_[index] = record->take<float>();
    for (const size_t matrix : site.matrices)
      sensitivities_[matrix] = {record->take<float>(), record->take<float>().at(0)};
  }
  return true;
}

ErrorFeedback Statistics::feedback(size_t site) const {
  Record record = cache_.require(fmt::format("feedback-{}", site));
  return ErrorFeedback::take_from(record);
}

OutputMetric Statistics::output_metric(size_t layer) const {
  Record record = cache_.require(fmt::format("metric-{}", layer));
  const auto numbers = record.take<uint64_t>();
  const size_t size = numbers.at(0);
  const auto lower = record.take<float>();
  Dense metric(size, size);
  for (size_t row = 0; row < size; ++row)
    std::copy_n(&lower.at(row * (row + 1) / 2), row + 1, &metric.at(row, 0));
  mirror_lower_triangle(metric);
  std::map<size_t, std::vector<float>> shared;
  for (const uint64_t link : std::span(numbers).subspan(1)) shared[link] = record.take<float>();
  return {std::move(metric), std::move(shared)};
}

}  // namespace zubda
