#pragma once

#include "store/packed/original_files.h"

namespace zubda {

struct Problem {
  std::string file;
  std::optional<std::string> tensor;
  std::string what;
};

/// Decodes all of a packed model, and checks it against its recorded hashes and, if given, the original.
/// Returns one problem for each tensor or file that is wrong.
std::vector<Problem> verify(const OriginalFiles& source, const OriginalFiles* original, size_t threads);

}  // namespace zubda
