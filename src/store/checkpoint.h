#pragma once

#include "store/safetensors.h"

namespace zubda {

/// Opens the weights in a model folder, a safetensors file, or the shards of an index, in order of name.
/// Reads only headers. An error if a tensor is missing, or is in two files and no index chooses between them.
std::vector<SafetensorsFile> open_checkpoint(const Path& folder_or_file);

}  // namespace zubda
