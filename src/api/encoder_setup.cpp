#include "api/encoder_setup.h"

#include "base/error.h"

namespace zubda::api {

encoders::Model open_encoder(ModelSetup& setup) {
  const WeightForm form = setup.engine.weights;
  const bool rounds = form == WeightForm::kQ8 || form == WeightForm::kQ4;
  if (!rounds && form != WeightForm::kLossless && form != WeightForm::kPlain)
    fail_usage("--weights must be plain, q8 or q4 for {}", kEncoders);
  encoders::Model opened = encoders::Model::open(setup.source(ModelKind::kEncoder), setup.description);
  if (!rounds) return opened;
  if (opened.quantized())
    fail("{} is already quantized; leave out --weights, or give the original", setup.model);
  opened.graph = opened.graph.with_dynamic_rounding(form == WeightForm::kQ8 ? 8 : 4);
  return opened;
}

encoders::Model open_encoder(const std::string& name, const encoders::Description& description) {
  return encoders::Model::open(*open_runnable(name, ModelKind::kEncoder, true, description), description);
}

encoders::SessionOptions settle_session(ModelSetup& setup, uint64_t more_bytes) {
  setup.runtime().count_process(more_bytes);
  return {setup.engine.isa, setup.engine.batch};
}

size_t logits_node(const encoders::Model& opened, const std::string& model) {
  if (opened.config.task != encoders::Task::kWholeInput)
    fail("{} {}", model,
         opened.config.task == encoders::Task::kTokens
             ? "labels tokens; use the command zubda classify, without -o or --top"
             : "finds answers; use zubda answer");
  if (!opened.graph.logits)
    fail("{} has no head that labels a whole input; use embed, or a model that was trained to classify{}",
         model,
         opened.config.family == "onnx" && opened.config.image
             ? ". If its last pooling gives the logits, say so with --labels"
             : "");
  return *opened.graph.logits;
}

}  // namespace zubda::api
