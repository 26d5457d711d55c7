#include "store/hub/settings.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/text_file.h"
#include "base/words.h"

namespace zubda::hub {
namespace {

constexpr double kDefaultTimeoutSeconds = 10;
constexpr size_t kMaxTokenFileBytes = 64 << 10;

std::string first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = environment(name); !value.empty()) return value;
  }
  return {};
}

Path user_folder() {
  const std::string home = environment("HOME");
  if (home.empty()) fail("HOME is not set, so the model cache cannot be found; set HF_HOME");
  return home;
}

/// Service files and .env files pass "~" on as it is.
Path expand_user(const std::string& path) {
  if (path == "~") return user_folder();
  return path.starts_with("~/") ? user_folder() / path.substr(2) : Path(path);
}

bool is_on(const std::string& text) {
  const std::string value = lower_case(text);
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

double timeout_from(const char* name) {
  const std::string text = environment(name);
  if (text.empty()) return kDefaultTimeoutSeconds;
  const double seconds = to_number(trim(text)).value_or(-1);
  if (seconds < 0) fail("{} is {}; give a number of seconds", name, quote(text));
  return seconds == 0 ? kDefaultTimeoutSeconds : seconds;
}

/// Empty where only HF_HUB_CACHE says where files are.
Path home_folder() {
  if (const std::string home = environment("HF_HOME"); !home.empty()) return expand_user(home);
  if (const std::string base = environment("XDG_CACHE_HOME"); !base.empty()) {
    return expand_user(base) / "huggingface";
  }
  return environment("HOME").empty() ? Path() : user_folder() / ".cache" / "huggingface";
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Settings::Settings() : home(home_folder()) {
  const std::string named = first_set({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  if (named.empty() && home.empty()) fail("HOME is not set; set HF_HOME to a folder for models");
  cache = named.empty() ? home / "hub" : expand_user(named);
  endpoint = environment("HF_ENDPOINT");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (endpoint.empty()) endpoint = "https://huggingface.co";
  offline = is_on(first_set({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  metadata_timeout_seconds = timeout_from("HF_HUB_ETAG_TIMEOUT");
  download_timeout_seconds = timeout_from("HF_HUB_DOWNLOAD_TIMEOUT");
}

std::string Settings::read_token() const {
  if (is_on(environment("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return {};
  std::string source = "HF_TOKEN";
  std::string token = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) {
    const std::string named = environment("HF_TOKEN_PATH");
    if (named.empty() && home.empty()) return {};
    const Path path = named.empty() ? home / "token" : expand_user(named);
    std::error_code ignored;
    if (!std::filesystem::exists(path, ignored)) return {};
    source = printable(path.string());
    token = read_text_file(path, kMaxTokenFileBytes);
  }
  token = std::string(trim(token));
  // A line break would add a header of its own to the request.
  if (!std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    fail("the token in {} has a space or an unusual character; copy it again", source);
  }
  return token;
}

}  // namespace zubda::hub
