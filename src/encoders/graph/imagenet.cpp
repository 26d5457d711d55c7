#include "encoders/graph/imagenet.h"

#include "base/embedded.h"
#include "base/words.h"

ZUBDA_EMBED(zubda_imagenet, ZUBDA_IMAGENET);

namespace zubda::encoders {

const ImageNet& ImageNet::classes() {
  static const ImageNet all = [] {
    ImageNet table;
    for (const std::string_view line : split(trim(zubda_imagenet), '\n')) {
      table.ids.emplace_back(line.substr(0, line.find('\t')));
      table.names.emplace_back(line.substr(line.find('\t') + 1));
    }
    return table;
  }();
  return all;
}

bool ImageNet::names_match(std::span<const std::string> labels) const {
  if (labels.size() != names.size()) return false;
  const auto first_name = [](const std::string& name) { return lower_case(name.substr(0, name.find(','))); };
  size_t same = 0;
  for (size_t label = 0; label < names.size(); ++label)
    same += first_name(labels[label]) == first_name(names[label]) ? 1 : 0;
  return 10 * same >= 9 * names.size();
}

}  // namespace zubda::encoders
