#include "engine/runnable.h"

#include "models/decoder_config.h"
#include "models/net/config.h"
#include "store/model_source.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda {

Path resolve_runnable(std::string_view model, ModelKind kind, bool needs_tokenizer) {
  return resolve_model(model, ModelParts::kAll, [&](const Path& folder) {
    if (kind == ModelKind::kNet || (kind == ModelKind::kAny && net::Config::describes(folder))) {
      if (!net::Config::load(folder).image) Tokenizer::load(folder);
      return;
    }
    DecoderConfig::load(folder);
    if (needs_tokenizer) Tokenizer::load(folder);
  });
}

}  // namespace zubda
