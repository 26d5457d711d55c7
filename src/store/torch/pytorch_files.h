#pragma once

#include "store/weight_files.h"

// Weights that torch.save() wrote: .pt, .pth, .ckpt and pytorch_model.bin.

namespace zubda {

class OriginalFiles;

namespace torch {

/// Among the top-level names of a repository or a folder, those that transformers would load.
WeightFiles choose_transformers_files(std::span<const std::string> names);

/// Adds the tensors of such a file, or of a folder that has no other weights. False if it is neither.
bool add_if_pytorch(const Path& folder_or_file, OriginalFiles& model);

}  // namespace torch
}  // namespace zubda
