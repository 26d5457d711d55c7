// The cross build has no libzip.
#include "store/torch/pytorch_files.h"

bool zubda::torch::add_if_pytorch(const Path& /*folder_or_file*/, OriginalFiles& /*model*/) { return false; }
