#include "base/error.h"
#include "base/progress.h"
#include "base/units.h"
#include "cli/encoders/encoder_job.h"
#include "encoders/graph/imagenet.h"
#include "encoders/onnx/file.h"
#include "encoders/running/labels.h"
#include "encoders/running/scores.h"
#include "store/digest.h"

namespace zubda::cli {
namespace {

void check_alike(const encoders::Model& model, const encoders::Model& reference, const std::string& name) {
  const auto width = [](const encoders::Model& each) { return each.width_of(each.graph.nodes.size() - 1); };
  if (model.graph.takes_images() == reference.graph.takes_images() && model.judged() == reference.judged() &&
      width(model) == width(reference))
    return;
  fail("--reference {} has other inputs or outputs; give the model that this one was made from", name);
}

/// For each of the model's labels, the reference's label of that name. Empty if their places must serve.
std::vector<size_t> match_labels(const encoders::Config& model, const encoders::Config& reference,
                                 const std::string& name) {
  if (model.labels.size() < 2 || !model.names_its_labels() || !reference.names_its_labels()) return {};
  const encoders::ImageNet& imagenet = encoders::ImageNet::classes();
  if (imagenet.names_match(model.labels) && imagenet.names_match(reference.labels)) return {};
  std::multimap<std::string, size_t> places;
  for (const std::string& label : reference.labels) places.emplace(encoders::label_key(label), places.size());
  std::vector<size_t> order;
  for (const std::string& label : model.labels) {
    const auto [found, end] = places.equal_range(encoders::label_key(label));
    if (found == end)
      fail("--reference {} has no label {}; give a model with the same labels", name, quote(label));
    order.push_back(found->second);
    places.erase(found);
  }
  return order;
}

constexpr size_t kWorstClasses = 5;

std::string describe_worst(const encoders::Scores& scores, const encoders::Config& config) {
  std::string text;
  for (const auto& [label, tally] : scores.worst_classes(kWorstClasses))
    text += fmt::format("{:<12} {} of {}  {}\n", text.empty() ? "worst" : "", tally.right, tally.count,
                        printable(config.labels[label]));
  return text;
}

Json worst_json(const encoders::Scores& scores, const encoders::Config& config) {
  Json::Array worst;
  for (const auto& [label, tally] : scores.worst_classes(kWorstClasses))
    worst.emplace_back(Json::Object{{"label", config.labels[label]},
                                    {"index", label},
                                    {"right_items", tally.right},
                                    {"items", tally.count}});
  return worst;
}

std::string describe_scores(const encoders::Scores& scores, encoders::Judged judged) {
  std::string text;
  if (const auto accuracy = scores.accuracy()) text += fmt::format("accuracy     {}\n", accuracy->text());
  if (const auto top5 = scores.top5_accuracy()) text += fmt::format("top-5        {}\n", top5->text());
  if (const auto agreement = scores.agreement()) {
    text += fmt::format("{:<12} {}\ndrop         {}\n", agreement_word(judged), agreement->text(),
                        scores.drop().text());
  }
  return text +
         (text.empty() ? "With no labels and no --reference, there is only a hash of "
                       : "With 95% intervals, over ") +
         counted(scores.count(), "item") + ".\n";
}

}  // namespace

void evaluate_encoder(EncoderJob job, const Path& data, const std::optional<std::string>& reference,
                      Metering& metering) {
  // Of a checkpoint and its ONNX file, only the first takes --arch.
  encoders::Description of_reference = job.description;
  if (reference && encoders::onnx::find_file(job.model)) job.description.arch.clear();
  if (reference && !job.description.arch.empty() && encoders::onnx::find_file(*reference))
    of_reference.arch.clear();
  const encoders::Model model = job.open();
  const std::vector<encoders::Example> examples = read_examples(data, model, job.data_options(true));
  std::vector<const encoders::Model*> models = {&model};
  std::vector<size_t> outputs = {model.graph.nodes.size() - 1};
  std::optional<encoders::Model> original;
  std::vector<size_t> order;
  if (reference) {
    models.push_back(&original.emplace(api::open_encoder(*reference, of_reference)));
    check_alike(model, *original, *reference);
    order = match_labels(model.config, original->config, *reference);
    outputs.push_back(original->graph.nodes.size() - 1);
    metering.add_flag({"with_reference", "The energy includes that of the reference model"});
  }
  const std::unique_ptr<encoders::Session> session = job.load_session(models, metering);

  encoders::Scores scores(model.judged(), model.width_of(outputs[0]));
  Digest hash = Digest::sha256();
  Failures failures;
  Meter::Region request = region_of(metering.meter(), "request");
  {
    Progress progress("Scoring", examples.size(), Progress::Unit::kItems);
    session->run(examples, outputs, [&](const encoders::Session::Result& result) {
      progress.advance(1);
      if (failures.note_if_failed(result)) return;
      std::vector<float> expected;
      if (reference) expected.assign(result.outputs[1].begin(), result.outputs[1].end());
      if (reference && expected.size() != result.outputs[0].size())
        fail("--reference {} has another tokenizer; give the model that this one was made from", *reference);
      for (size_t at = 0; !order.empty() && at < expected.size(); ++at)
        expected[at] = result.outputs[1][at - at % order.size() + order[at % order.size()]];
      scores.add(result.outputs[0], expected, result.example.label);
      hash.update(std::as_bytes(result.outputs[0]));
    });
  }
  request.stop();
  metering.count(scores.count(), 0, 0);
  if (scores.count() == 0) failures.fail_if_any(examples.size());
  const double latency = 1000 * session->running_seconds() / static_cast<double>(scores.count());
  if (job.json) {
    Json::Object report = {
        {"logits_hash", hash.hex()}, {"latency_ms", latency}, {"failed_items", failures.count()}};
    scores.describe(report);
    if (scores.accuracy()) report.emplace_back("worst_classes", worst_json(scores, model.config));
    session->describe(report);
    print_json(metering.with_report(std::move(report)));
  } else {
    write_output(fmt::format("{}{}logits hash  {}\n", describe_scores(scores, model.judged()),
                             describe_worst(scores, model.config), hash.hex()));
    note("{:.2f} ms an item | {}", latency, session->describe());
  }
  failures.fail_if_any(examples.size());
}

}  // namespace zubda::cli
