#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace zubda {

/// The words for an enum's values. Each is paired with its value, so that neither order matters.
template <typename Enum>
struct Names : std::vector<std::pair<Enum, std::string>> {
  using Pair = std::pair<Enum, std::string>;
  using std::vector<Pair>::vector;

  const std::string& of(Enum value) const {
    return this->at(std::ranges::find(*this, value, &Pair::first) - this->begin()).second;
  }
  std::optional<Enum> find(std::string_view word) const {
    const auto found = std::ranges::find(*this, word, &Pair::second);
    return found == this->end() ? std::nullopt : std::optional(found->first);
  }
  Enum value_at(size_t index) const { return this->at(index).first; }
  std::vector<std::string> words() const {
    std::vector<std::string> all;
    for (const Pair& pair : *this) all.push_back(pair.second);
    return all;
  }
};

}  // namespace zubda
