#pragma once

#include "store/output/output_folder.h"

namespace zubda {

/// All of a quantized folder but its weights: the original's config and tokenizer, and the report.
void write_side_files(OutputFolder& output, const Path& original, const Json& report);

}  // namespace zubda
