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

/// Finds a model's class by its name, in any letter case, by one of the names between its commas, or by its
/// number.
class Labels {
 public:
  /// Where classes are named by numbers, all of `used` decide together whether they are names or places.
  Labels(const std::vector<std::string>& names, std::span<const std::string> used);

  /// Gives the example a label, or a problem.
  void assign(Example& example, std::string_view label) const;

 private:
  const std::vector<std::string>& names_;
  std::map<std::string, std::set<size_t>> whole_;
  std::map<std::string, std::set<size_t>> parts_;
};

}  // namespace zubda::encoders
