#pragma once

#include <span>
#include <string>
#include <vector>

namespace zubda::encoders {

/// The 1,000 classes of ILSVRC 2012, in their usual order. The ids and names are those of WordNet 3.0,
/// copyright 2006 by Princeton University, under the WordNet licence.
struct ImageNet {
  static const ImageNet& classes();
  /// Whether these are its names, in its order. Libraries differ on a few.
  bool names_match(std::span<const std::string> labels) const;

  std::vector<std::string> ids;
  std::vector<std::string> names;
};

}  // namespace zubda::encoders
