#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

#include "zubda/error.h"

namespace zubda::testing {

/// Passes if `action` throws an Error whose message is one line that holds all of `parts`.
template <typename Action>
::testing::AssertionResult fails_with(Action&& action, std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (message.find('\n') != std::string_view::npos) {
      return ::testing::AssertionFailure() << "more than one line: " << message;
    }
    for (const std::string_view part : parts) {
      if (message.find(part) == std::string_view::npos) {
        return ::testing::AssertionFailure() << "no \"" << part << "\" in: " << message;
      }
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "no error";
}

}  // namespace zubda::testing
