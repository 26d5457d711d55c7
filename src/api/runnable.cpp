#include "api/runnable.h"

#include "base/error.h"
#include "encoders/graph/config.h"
#include "store/resolve_model.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda {

DecoderConfig load_language_config(const ModelSource& source) {
  if (encoders::Config::describes(source))
    fail(
        "{} is a classifier or a text encoder, not a language model; use zubda classify, embed, or eval with "
        "--data",
        source.name());
  return DecoderConfig::load(source);
}

std::unique_ptr<const ModelSource> open_runnable(std::string_view model, ModelKind kind,
                                                 bool needs_tokenizer) {
  return open_source(resolve_model(model, ModelParts::kAll, [&](const ModelSource& source) {
    if (kind == ModelKind::kEncoder || (kind == ModelKind::kAny && encoders::Config::describes(source))) {
      if (!encoders::Config::load(source).image) Tokenizer::load(source);
      return;
    }
    load_language_config(source);
    if (needs_tokenizer) Tokenizer::load(source);
  }));
}

}  // namespace zubda
