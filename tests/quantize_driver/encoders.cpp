#include "quantize_driver/encoders.h"

#include <fmt/core.h>

#include "backend/cpu/instruction_sets.h"
#include "encoders/graph/graph_file.h"
#include "encoders/quantizing/trained_graph.h"
#include "support/random_weights.h"

namespace zubda::testing {
namespace {

template <typename Values>
Json listed(const Values& values) {
  return Json::Array(values.begin(), values.end());
}

struct Problem {
  Problem(const Path& folder, bool rounded)
      : model(encoders::Model::open(*open_source(folder))), items(model.made_up_items(3, 9)) {
    if (model.text) items[1].ids.resize(5);
    // Calibrating on fewer items leaves some values beyond their grids.
    start = calibrate(model, std::span(items).first(2), 4, machine);
    if (!rounded) start.rounded = start.floats;
    last = start.rounded.nodes.size() - 1;
    slopes = normal_floats(items.size() * start.rounded.shape_of(last).channels, 1);
    graph = std::make_unique<encoders::TrainedGraph>(start, machine);
    loss();
    const View at_outputs = graph->gradient(last);
    copy({slopes.data(), at_outputs.rows, at_outputs.columns, at_outputs.columns}, at_outputs);
    graph->backward();
  }

  double loss() {
    graph->forward(items);
    const View outputs = graph->values(last);
    double sum = 0;
    for (size_t at = 0; at < slopes.size(); ++at)
      sum += static_cast<double>(slopes[at]) * outputs.at(at / outputs.columns, at % outputs.columns);
    return sum;
  }

  ThreadPool pool{2};
  encoders::Machine machine = {*cpu::choose_instruction_set("auto").kernels, pool};
  encoders::Model model;
  std::vector<encoders::Item> items;
  encoders::Calibrated start;
  size_t last = 0;
  std::vector<float> slopes;
  std::unique_ptr<encoders::TrainedGraph> graph;
};

}  // namespace

Json encoder_differences(const Path& folder) {
  constexpr float kLossChange = 2e-3F;
  Problem problem(folder, false);
  Json::Object slopes;
  for (size_t node = 0; node <= problem.last; ++node) {
    encoders::TrainedLayer& layer = problem.graph->layer(node);
    for (encoders::Parameters* part : {&layer.latent, &layer.bias}) {
      if (part->values.empty()) continue;
      const std::vector<float> kept = part->values;
      // A direction of its own, so that a gradient that is wrong in some places cannot hide them.
      std::vector<float> direction =
          normal_floats(kept.size(), node,
                        std::sqrt(dot(part->gradients, part->gradients) / static_cast<float>(kept.size())));
      for (size_t i = 0; i < kept.size(); ++i) direction[i] = direction[i] / 2 + part->gradients[i];
      const float slope = dot(direction, part->gradients);
      const auto loss_after = [&](float step) {
        for (size_t i = 0; i < kept.size(); ++i) part->values[i] = kept[i] + step * direction[i];
        layer.round(problem.pool);
        return problem.loss();
      };
      const float step = kLossChange / slope;
      const double difference = (loss_after(step) - loss_after(-step)) / (2 * step);
      loss_after(0);
      slopes.emplace_back(fmt::format("{}.{}", node, part == &layer.bias ? "bias" : "latent"),
                          Json::Array{slope, difference});
    }
  }
  return slopes;
}

Json encoder_gradients(const Path& folder, const Path& graph_file) {
  Problem problem(folder, true);
  write_graph(problem.start.rounded, File::open_writable(graph_file));
  Json::Object latents;
  Json::Object gradients;
  for (size_t node = 0; node <= problem.last; ++node) {
    const encoders::TrainedLayer& layer = problem.graph->layer(node);
    if (layer.rows != 0) latents.emplace_back(fmt::format("{}.latent", node), listed(layer.latent.values));
    for (const auto& [name, part] : {std::pair{"latent", &layer.latent},
                                     {"scales", &layer.scales},
                                     {"bias", &layer.bias},
                                     {"grid", &layer.grid_scale}}) {
      const bool is_pictures =
          problem.start.rounded.shape_of(node).channels == 3;  // Its grid is not trained.
      if (!part->values.empty() && !is_pictures)
        gradients.emplace_back(fmt::format("{}.{}", node, name), listed(part->gradients));
    }
  }
  Json::Array items;
  Json::Array loss;
  const size_t width = problem.slopes.size() / problem.items.size();
  for (const encoders::Item& item : problem.items) {
    loss.push_back(listed(std::span(problem.slopes).subspan(items.size() * width, width)));
    items.push_back(item.ids.empty() ? listed(item.pixels) : listed(item.ids));
  }
  return Json::Object{{"items", items}, {"loss", loss}, {"latents", latents}, {"gradients", gradients}};
}

}  // namespace zubda::testing
