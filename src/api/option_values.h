#pragma once

#include <filesystem>
#include <span>

#include "base/error.h"
#include "base/names.h"

// Checks of options, which messages call by their flags.
namespace zubda::api {

/// The place of `word` among `choices`, in any letter case.
size_t index_of_choice(std::string_view flag, const std::vector<std::string>& choices, std::string_view word);

template <typename Enum>
Enum value_of_choice(std::string_view flag, const Names<Enum>& names, std::string_view word) {
  return names.value_at(index_of_choice(flag, names.words(), word));
}

template <typename Number>
void check_range(std::string_view flag, const std::optional<Number>& value,
                 std::type_identity_t<Number> lowest, std::type_identity_t<Number> highest) {
  if (value && !(*value >= lowest && *value <= highest))
    fail_usage("{} must be from {} to {}, not {}", flag, lowest, highest, *value);
}

/// A usage error for the first that was given: it "is not for " `what`.
void refuse_options(std::initializer_list<std::pair<std::string_view, bool>> given, std::string_view what);

void require_utf8(std::string_view name, std::string_view text);
void check_tokens(std::span<const int32_t> tokens, size_t vocabulary);

/// Runs `work`, and makes the standard library's complaints about files Errors like the rest.
auto with_own_errors(const auto& work) try {
  return work();
} catch (const std::filesystem::filesystem_error& error) {
  fail("cannot use {}: {}", quote(error.path1().string()), error.code().message());
}

}  // namespace zubda::api
