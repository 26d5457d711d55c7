#pragma once

#include <span>
#include <string>
#include <vector>

namespace zubda {

/// The configs, tokenizer and template files among a model's top-level `names`.
std::vector<std::string> choose_support_files(std::span<const std::string> names);

}  // namespace zubda
