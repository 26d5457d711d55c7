#include "api/encoder_setup.h"

#include "api/runnable.h"
#include "base/error.h"

namespace zubda::api {

std::optional<int> encoder_bits(WeightForm form) {
  if (form == WeightForm::kQ8 || form == WeightForm::kQ4) return form == WeightForm::kQ8 ? 8 : 4;
  if (form != WeightForm::kLossless && form != WeightForm::kPlain)
    fail_usage("--weights must be plain, q8 or q4 for {}", kEncoders);
  return std::nullopt;
}

encoders::Model open_encoder(const std::string& model, std::optional<int> bits) {
  encoders::Model opened = encoders::Model::open(*open_source(resolve_runnable(model, ModelKind::kEncoder)));
  if (!bits) return opened;
  if (opened.quantized()) fail("{} is already quantized; leave out --weights, or give the original", model);
  opened.graph = opened.graph.with_dynamic_rounding(*bits);
  return opened;
}

size_t logits_node(const encoders::Model& opened, const std::string& model) {
  if (!opened.graph.logits)
    fail("{} has no head that labels a whole input; use embed, or a model that was trained to classify",
         model);
  return *opened.graph.logits;
}

}  // namespace zubda::api
