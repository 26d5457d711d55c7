#pragma once

#include "base/json.h"
#include "engine/generate/generate.h"

namespace zubda::cli {

/// Streams part of an answer. On a terminal, control characters are shown rather than obeyed.
void print_answer_text(std::string_view text);

/// The closing line: the weights, the memory, the instruction set and the speed.
std::string describe_answer(const Engine& engine, const Generation& answer);

Json answer_json(const Engine& engine, const Generation& answer, const GenerationOptions& options);

}  // namespace zubda::cli
