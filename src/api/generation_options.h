#pragma once

#include "engine/generate/generate.h"
#include "engine/generate/generation_defaults.h"
#include "text/chat/thinking.h"
#include "zubda/model.h"

namespace zubda::api {

constexpr size_t kMaxPromptBytes = 64 << 20;
constexpr size_t kMaxSchemaBytes = 1 << 20;
/// What following a schema takes of a budget.
constexpr uint64_t kMatcherBytes = 6'000'000;

/// The model's defaults, with whatever was asked in their place. The schema is left to the caller.
GenerationOptions generation_options(const GenerateOptions& asked, const GenerationDefaults& defaults);

/// Refuses to turn thinking on for a model that has none.
void check_thinking(const ThinkingStyle& style, bool thinking);

/// A message's role as templates know it, from the server's roles. A template may skip any other in silence.
std::string template_role(const std::string& role);

}  // namespace zubda::api
