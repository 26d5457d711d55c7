#pragma once

#include "cli/encoders/inputs.h"

namespace zubda::cli {

/// Loads a model that labels tokens or finds answers, and prints each example's entities, or its `most` best
/// answers. Offsets count characters.
void print_spans(EncoderJob& job, Metering& metering, const encoders::Model& model,
                 std::span<const encoders::Example> examples, size_t most);

}  // namespace zubda::cli
