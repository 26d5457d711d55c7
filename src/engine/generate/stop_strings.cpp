#include "engine/generate/stop_strings.h"

#include <algorithm>
#include <tuple>

namespace zubda {

std::string StopStrings::push(std::string_view text) {
  if (stopped()) return {};
  held_ += text;
  size_t match = std::string::npos;
  for (const std::string& stop : stops_) {
    if (const size_t at = held_.find(stop); at < match) std::tie(match, match_) = std::pair(at, stop);
  }
  if (stopped()) {
    held_.resize(match);
    return finish();
  }
  size_t safe = 0;
  const auto might_begin_here = [&](const std::string& stop) {
    return stop.starts_with(std::string_view(held_).substr(safe));
  };
  while (safe < held_.size() && std::ranges::none_of(stops_, might_begin_here)) ++safe;
  std::string released = held_.substr(0, safe);
  held_.erase(0, safe);
  return released;
}

}  // namespace zubda
