#pragma once

#include "base/file.h"

namespace zubda {

/// Throws an Error that says what to do instead if the file's first bytes are those of GGUF, a pickle, a zip
/// archive, a Git LFS pointer or a web page. Never throws for a valid safetensors file.
void refuse_foreign_format(const File& file);

}  // namespace zubda
