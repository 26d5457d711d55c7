#pragma once

#include "api/model_setup.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda::api {

struct Reference {
  std::unique_ptr<Engine> engine;
  size_t shared_ids = 0;  ///< From 0, those that both models have tokens for.
};

/// The model that another is scored against: lossless, on the CPU, and out of that one's budget. Between
/// settle_memory() and loading that one. An error unless its ids mean the same, and it has all of `tokens`.
Reference load_reference(const std::string& name, ModelSetup& model, const OpenedModel& opened,
                         const Tokenizer& tokenizer, std::span<const TokenId> tokens);

}  // namespace zubda::api
