#include "quantize/source_checks.h"

#include "base/error.h"
#include "base/units.h"
#include "engine/evaluate.h"
#include "quantize/corpus.h"

namespace zubda {

void refuse_quantized_input(std::string_view model, std::string_view stored_as) {
  fail(
      "{} is already quantized, as {}, and rounding twice would lose more; give a model of 16 bits, FP8 or "
      "Q8_0",
      model, stored_as);
}

const ModelTensors& unquantized(const ModelTensors& tensors) {
  if (tensors.quantized()) refuse_quantized_input(tensors.path().string(), "Zubda's own format");
  for (const OriginalFile& file : tensors.files()) {
    for (const TensorInfo& tensor : file.tensors) {
      if (is_block_type(tensor.dtype) && dtype_name(tensor.dtype) != "Q8_0")
        refuse_quantized_input(tensors.path().string(), dtype_name(tensor.dtype));
    }
  }
  return tensors;
}

size_t sequence_length(const DecoderConfig& config) {
  if (config.max_positions < kMinEvaluationContext)
    fail("a context of {} leaves nothing to check quality on; give a model with a longer one",
         counted(config.max_positions, "token"));
  return std::min(kSequenceTokens, config.max_positions);
}

}  // namespace zubda
