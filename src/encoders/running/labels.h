#pragma once

#include <map>
#include <set>

#include "base/json.h"
#include "encoders/running/model.h"

namespace zubda::encoders {

struct ScoredLabel {
  size_t label;
  double score;
};

/// The same for all usual spellings of a name.
std::string label_key(std::string_view name);

std::vector<ScoredLabel> likeliest_labels(const Config& config, std::span<const float> logits, size_t count);
/// The same as objects with a label, an index and a score.
Json::Array likeliest_labels_json(const Config& config, std::span<const float> logits, size_t count);

/// Of a reranker: how well a pair's second text answers its first, as log-odds.
double relevance_of(std::span<const float> logits);
/// That as a probability.
double relevance_score(double relevance);
/// An error unless the model scores pairs of texts with one label, or with two of which the last is for a
/// match.
void require_reranker(const Model& model, std::string_view name);

/// Finds a model's class by its name, in any letter case, by one of the names between its commas, by its
/// WordNet id, or by its number.
class Labels {
 public:
  /// Where classes are named by numbers, all of `used` decide together whether they are names or places.
  /// If they are `from_folders`, and the model names no class, they may have torchvision's ImageFolder order.
  Labels(const Config& config, std::span<const std::string> used, bool from_folders);

  /// Gives the example a label, or a problem.
  void assign(Example& example, std::string_view label) const;

 private:
  const std::vector<std::string>& names_;
  std::map<std::string, size_t> ordered_;
  std::map<std::string, std::set<size_t>> whole_;
  std::map<std::string, std::set<size_t>> parts_;
};

}  // namespace zubda::encoders
