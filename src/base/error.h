#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "zubda/error.h"

namespace zubda {

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fail_usage(fmt::format_string<Args...> format, Args&&... args) {
  throw UsageError(fmt::format(format, std::forward<Args>(args)...));
}

/// Text from a file or a user, fit for a one-line message: quoted, shortened, with controls escaped.
std::string quote(std::string_view text);

/// `text` with control characters and invalid UTF-8 written as escapes.
std::string printable(std::string_view text);

/// The system's words for an errno value.
std::string errno_text(int code);

}  // namespace zubda
