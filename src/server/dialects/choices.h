#pragma once

#include "server/dialect.h"

namespace zubda::server {

/// What OpenAI's completions and chat completions share: a list of choices, in chunks or whole.
class ChoicesDialect : public Dialect {
 public:
  ChoicesDialect(const Tokenizer& vocabulary, const char* id_prefix, const char* whole_kind,
                 const char* chunk_kind)
      : Dialect(vocabulary), id_prefix_(id_prefix), whole_kind_(whole_kind), chunk_kind_(chunk_kind) {}

  Json whole(const Reply& reply) final;
  void opening(const Reply& /*reply*/) override {}
  void piece(const Reply& reply, size_t choice, const Choice& news) final;
  void closing(const Reply& reply) final;

 protected:
  void read_choices(const RequestFields& body, CompletionRequest& completion);
  /// All but its index and its finish_reason.
  virtual Json::Object describe(size_t index, const Choice& choice, bool streamed) = 0;
  void chunk(const Reply& reply, Json choice);

 private:
  Json entry(size_t index, const Choice& choice, bool streamed);
  Json::Object envelope(const Reply& reply, const char* kind, Json::Array choices, const Json& usage) const;

  const char* id_prefix_;
  const char* whole_kind_;
  const char* chunk_kind_;
  bool streams_usage_ = false;
};

}  // namespace zubda::server
