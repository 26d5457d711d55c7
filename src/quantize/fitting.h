#pragma once

#include "models/decoder_config.h"

namespace zubda {

/// The largest weights file with which `zubda run` holds a model in `memory`, and one sequence of `context`
/// tokens or the usual number. An error if that leaves nothing.
uint64_t size_that_fits(const ModelSource& source, const DecoderConfig& config, uint64_t memory,
                        std::optional<size_t> context);

}  // namespace zubda
