#pragma once

#include "server/desk.h"
#include "server/dialect.h"
#include "server/energy.h"
#include "server/exchange.h"
#include "server/prompter.h"

namespace zubda::server {

/// The routes of a language model. Thread-safe.
class LanguageService {
 public:
  LanguageService(std::string model_name, const Prompter& prompter, const Engine& engine, Desk& desk,
                  const EnergyAccount& energy);

  using MakeDialect = std::unique_ptr<Dialect> (*)(const Tokenizer&);
  Response answer(const Request& request, MakeDialect make);
  /// Anthropic's count of a request's tokens.
  Response count_tokens(const Request& request);
  Response tokenize(const Request& request);

  EngineFigures figures() const { return desk_.figures(); }
  bool is_broken() const { return desk_.is_broken(); }
  const Engine& engine() const { return engine_; }

  const std::string name;

 private:
  Ask ask_of(const RequestFields& body, Dialect& dialect) const;

  const Prompter& prompter_;
  const Engine& engine_;  ///< Only for what never changes.
  Desk& desk_;
  const EnergyAccount& energy_;
};

}  // namespace zubda::server
