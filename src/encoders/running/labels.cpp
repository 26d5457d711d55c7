#include "encoders/running/labels.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/portable_math.h"
#include "base/progress.h"
#include "base/words.h"
#include "encoders/graph/imagenet.h"
#include "engine/logits.h"

namespace zubda::encoders {
namespace {

double own_score(Scoring scoring, double logit) {
  return scoring == Scoring::kNone ? logit : 1 / (1 + portable::exp(-std::clamp(logit, -500.0, 500.0)));
}

}  // namespace

std::string label_key(std::string_view name) {
  std::string key = lower_case(trim(name));
  std::ranges::replace(key, '_', ' ');
  return key;
}

std::vector<ScoredLabel> likeliest_labels(const Config& config, std::span<const float> logits, size_t count) {
  std::vector<size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t label) { return logits[label]; });
  const double total = log_partition(logits);
  std::vector<ScoredLabel> choices;
  for (const size_t label : std::span(order).first(std::min(count, order.size()))) {
    const double logit = logits[label];
    choices.push_back({label, config.scoring == Scoring::kSoftmax ? portable::exp(logit - total)
                                                                  : own_score(config.scoring, logit)});
  }
  return choices;
}

Json::Array likeliest_labels_json(const Config& config, std::span<const float> logits, size_t count) {
  Json::Array top;
  for (const auto& [label, score] : likeliest_labels(config, logits, count)) {
    Json::Object entry = {{"label", config.labels[label]}, {"index", label}, {"score", score}};
    if (const std::optional<Scoring> scoring = config.cross_encoder_scoring)
      entry.emplace_back("cross_encoder_score", own_score(*scoring, logits[label]));
    top.emplace_back(std::move(entry));
  }
  return top;
}

double relevance_of(std::span<const float> logits) {
  return logits.size() == 1 ? logits[0] : logits[1] - logits[0];
}

double relevance_score(double relevance) { return own_score(Scoring::kSigmoid, relevance); }

void require_reranker(const Model& model, std::string_view name) {
  if (!model.text || !model.config.classifies || model.config.labels.size() > 2)
    fail(
        "{} is not a reranker; give a cross-encoder with one or two labels, such as "
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        name);
}

Labels::Labels(const Config& config, std::span<const std::string> used, bool from_folders)
    : names_(config.labels) {
  const std::vector<std::string>& names = names_;
  const std::set<std::string> folders(used.begin(), from_folders ? used.end() : used.begin());
  if (!config.names_its_labels() && folders.size() == names.size() && !folders.contains("")) {
    const bool are_numbers = std::ranges::all_of(folders, [&](const std::string& name) {
      return parse_as<size_t>(name).value_or(SIZE_MAX) < names.size();
    });
    if (!are_numbers) {
      note(
          "The model names no classes, so the folders are numbered in sorted order, as torchvision's "
          "ImageFolder does: {} is 0",
          quote(*folders.begin()));
      for (const std::string& name : folders) ordered_.emplace(name, ordered_.size());
      return;
    }
    const bool has_two_orders = folders.contains("10") && folders.contains("2");
    // Bare weights have most likely been trained on these very folders.
    if (has_two_orders && config.json["preprocessing"].present() && !config.json["label_names"].present())
      fail(
          "the folders' names may be class numbers, or be in ImageFolder's order, which has 10 before 2; "
          "list them in the order of the model's outputs, and give that file as --labels");
    if (has_two_orders && !config.json["label_names"].present())
      note(
          "The folders' names are taken as class numbers. ImageFolder sorts 10 before 2, so for a model that "
          "it trained, give --labels");
  }
  const ImageNet& imagenet = ImageNet::classes();
  if (names.size() == imagenet.ids.size() && (!config.names_its_labels() || imagenet.names_match(names))) {
    for (size_t label = 0; label < names.size(); ++label) whole_[imagenet.ids[label]].insert(label);
  }
  for (size_t label = 0; label < names.size(); ++label) {
    whole_[label_key(names[label])].insert(label);
    for (const std::string_view part : split(names[label], ',')) parts_[label_key(part)].insert(label);
  }
  const auto is_only_a_place = [&](const std::string& label) {
    const double number = to_number(trim(label)).value_or(-1);
    return number >= 0 && number < static_cast<double>(names.size()) &&
           !parts_.contains(fmt::format("{}", number));
  };
  if (std::ranges::none_of(used, is_only_a_place)) return;
  for (auto* table : {&whole_, &parts_})
    std::erase_if(*table, [](const auto& entry) { return to_number(entry.first).has_value(); });
}

void Labels::assign(Example& example, std::string_view label) const {
  const std::optional<double> numeric = to_number(trim(label));
  const std::string key =
      numeric && !whole_.contains(label_key(label)) ? fmt::format("{}", *numeric) : label_key(label);
  if (!example.problem.empty()) return;
  if (key.empty()) {
    example.problem = "it has no label, though others have; give it one";
    return;
  }
  if (const auto found = ordered_.find(std::string(label)); found != ordered_.end()) {
    example.label = found->second;
    return;
  }
  for (const auto* table : {&whole_, &parts_}) {
    const auto found = table->find(key);
    if (found == table->end()) continue;
    if (found->second.size() == 1) example.label = *found->second.begin();
    if (!example.label)
      example.problem = fmt::format("the label {} names the classes {}; give the number instead",
                                    quote(label), fmt::join(found->second, " and "));
    return;
  }
  const double number = numeric.value_or(-1);
  if (number >= 0 && number < static_cast<double>(names_.size()) && number == std::floor(number)) {
    example.label = static_cast<size_t>(number);
    return;
  }
  example.problem =
      fmt::format("the model has no label {}; give a number from 0 to {}", quote(label), names_.size() - 1);
  if (names_[0] == "0") {
    example.problem += ", or name its classes with --labels";
    return;
  }
  const std::vector<std::string> near = names_.size() <= 3 ? names_ : nearest_names(label, names_);
  for (const std::string& name : near)
    example.problem += (&name == near.data() ? ", or a name such as " : " or ") + quote(name);
}

}  // namespace zubda::encoders
