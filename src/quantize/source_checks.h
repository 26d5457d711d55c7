#pragma once

#include "models/decoder_config.h"
#include "store/packed/model_tensors.h"

// Each of these refuses a model that cannot be quantized.

namespace zubda {

const ModelTensors& unquantized(const ModelTensors& tensors);
[[noreturn]] void refuse_quantized_input(std::string_view model, std::string_view stored_as);
/// The tokens in a sequence of the corpus.
size_t sequence_length(const DecoderConfig& config);

}  // namespace zubda
