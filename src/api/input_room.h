#pragma once

#include "base/file.h"
#include "base/function_ref.h"
#include "memory/memory_budget.h"
#include "text/tokenizer/tokenizer.h"

// What reading a text or a schema may take of a memory budget, so that it can be refused before it does.
namespace zubda::api {

/// A message, a chat template's values, and the prompt that it builds.
constexpr uint64_t kRenderingBytesPerByte = 12;
/// What every plan leaves free beside the engine.
constexpr uint64_t kAssuredInputBytes = 2'000'000;

uint64_t tokenizing_bytes(std::string_view text);
/// For parsing and compiling one.
uint64_t schema_bytes(size_t text_bytes);
/// For reading a file with read_prose(), and tokenizing ordinary words. Nothing for a pipe, or for a file
/// that read_prose() refuses at once.
std::optional<uint64_t> prose_file_bytes(const Path& file);

/// What is left beside all that the process holds now: of a given budget, or else of what is available.
uint64_t room_left(const MemoryBudget& ram);
/// Refuses `what`, and names a budget that would do, unless `bytes` are left.
void require_room(const MemoryBudget& ram, uint64_t bytes, std::string_view what);
/// For input of unknown length. Gives `read` a limit of `most` bytes, or what the budget can take if less.
std::string read_within(const MemoryBudget& ram, size_t most, FunctionRef<std::string(size_t limit)> read);

}  // namespace zubda::api
