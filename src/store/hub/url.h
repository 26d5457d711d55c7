#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace zubda::hub {

/// An http or https address, parsed by the same code that will connect to it.
struct Url {
  std::string text;
  std::string origin;  ///< "https://host:443": what decides who gets the token, and all that messages show.

  /// `reference` may be relative to `base`. Nothing if it is malformed or of another scheme.
  static std::optional<Url> parse(const std::string& base, const std::string& reference = {});

  bool is_secure() const { return origin.starts_with("https:"); }
};

/// Escapes everything but unreserved characters and those in `kept`.
std::string percent_encode(std::string_view text, std::string_view kept = {});

}  // namespace zubda::hub
