#pragma once

#include "api/model_setup.h"
#include "engine/evaluate.h"
#include "parallel/balance/routing_trace.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda::api {

constexpr size_t kDefaultChunkTokens = 512;

struct EvaluationOptions {
  std::string text_file;
  std::optional<size_t> chunks;
  /// The model to score against: lossless, on the CPU, and out of the same budget.
  std::optional<std::string> reference;
  bool records_routing = false;
};

/// Scores a language model on a text, in chunks of its context.
class TextEvaluation {
 public:
  /// Reads the text, and settles the chunks and the memory. The caller then loads `model`.
  TextEvaluation(ModelSetup& model, const EvaluationOptions& options);
  /// `logits` may be null.
  Evaluation run(Engine& engine, AtomicFile* logits);

  size_t chunks = 0;
  std::optional<parallel::RoutingTrace> routing;

 private:
  void load_reference(const std::string& name, ModelSetup& model, const Tokenizer& tokenizer);

  std::vector<TokenId> tokens_;
  std::optional<TokenId> beginning_token_;
  std::unique_ptr<Engine> reference_;
  size_t shared_ids_ = 0;  ///< From 0, those that both models have tokens for.
};

}  // namespace zubda::api
