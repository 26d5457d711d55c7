#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace zubda {

/// Passes streamed text on up to the first stop string, holding back what might be the start of one.
class StopStrings {
 public:
  /// The strings are UTF-8, and none is empty.
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  /// The text that is now known to come before any stop string.
  std::string push(std::string_view text);
  /// What was held back.
  std::string finish() { return std::exchange(held_, {}); }
  bool stopped() const { return !match_.empty(); }
  /// The stop string that was found.
  const std::string& match() const { return match_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  std::string match_;
};

}  // namespace zubda
