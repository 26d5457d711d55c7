#include "api/runnable.h"

#include "base/error.h"
#include "encoders/graph/config.h"
#include "store/model_source.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda {

DecoderConfig load_language_config(const Path& folder) {
  if (encoders::Config::describes(folder))
    fail(
        "{} is a classifier or a text encoder, not a language model; use zubda classify, embed, or eval with "
        "--data",
        folder.string());
  return DecoderConfig::load(folder);
}

Path resolve_runnable(std::string_view model, ModelKind kind, bool needs_tokenizer) {
  return resolve_model(model, ModelParts::kAll, [&](const Path& folder) {
    if (kind == ModelKind::kEncoder || (kind == ModelKind::kAny && encoders::Config::describes(folder))) {
      if (!encoders::Config::load(folder).image) Tokenizer::load(folder);
      return;
    }
    load_language_config(folder);
    if (needs_tokenizer) Tokenizer::load(folder);
  });
}

}  // namespace zubda
