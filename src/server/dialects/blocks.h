#pragma once

#include "server/dialect.h"

namespace zubda::server {

/// What Anthropic's messages and OpenAI's responses share: one answer as a list of blocks, each of which a
/// stream opens, fills and closes.
class BlocksDialect : public Dialect {
 public:
  using Dialect::Dialect;

  void piece(const Reply& reply, size_t choice, const Choice& news) final;

 protected:
  struct Block {
    enum class Kind { kReasoning, kText, kCall };
    Kind kind;
    std::string text;  ///< Of a call, its arguments.
    size_t index = 0;
    std::string name = {};
    std::string call_id = {};
    std::span<const TokenLogprobs> logprobs = {};
  };

  /// An answer with nothing else has an empty text.
  static std::vector<Block> blocks_of(const Choice& choice);

  virtual void open(const Reply& reply, const Block& block) = 0;
  virtual void fill(const Reply& reply, const Block& more) = 0;
  virtual void close(const Reply& reply, const Block& whole) = 0;

 private:
  size_t opened_ = 0;
  Block::Kind latest_ = Block::Kind::kCall;
};

}  // namespace zubda::server
