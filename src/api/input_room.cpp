#include "api/input_room.h"

#include <algorithm>

#include "base/error.h"
#include "base/resources.h"
#include "base/text_file.h"
#include "base/units.h"
#include "base/words.h"

namespace zubda::api {
namespace {

/// Merging holds a node and its candidates for each byte of a word, in lists that are copied as they grow.
constexpr uint64_t kMergingBytesPerByte = 48;
/// For code that has yet to run, and buffers.
constexpr uint64_t kRoomToSpare = 2'000'000;
/// So little is read whatever the budget, whose own refusal then names the least that works.
constexpr uint64_t kSmallInputBytes = 128 << 10;

/// Two bytes, "0,", become a value of 40 in a list that is copied as it grows.
constexpr uint64_t kBytesPerJsonValue = 128;
/// The largest automaton, while it is built.
constexpr uint64_t kAutomatonBytes = 6'000'000;

bool is_white_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

/// Of JSON Lines, an upper bound on the values in one line.
uint64_t most_values_in_a_line(const Path& path) {
  const File file = File::open(path);
  const uint64_t size = file.size();
  uint64_t most = 0;
  uint64_t values = 0;
  std::string block;
  for (uint64_t at = 0; at < size; at += block.size()) {
    block.resize(std::min<uint64_t>(size - at, 1 << 16));
    file.read_at(at, std::as_writable_bytes(std::span(block)));
    for (const char byte : block) {
      values = byte == '\n' ? 0 : values + (byte == ',' || byte == '[' || byte == ':' ? 1 : 0);
      most = std::max(most, values);
    }
  }
  return most;
}

uint64_t budget_within_reach(const MemoryBudget& ram) {
  return ram.is_given() ? ram.capacity() : MemoryBudget::available_ram();
}

}  // namespace

uint64_t tokenizing_bytes(std::string_view text) {
  // To a tokenizer, a run of white space is a word too.
  size_t longest = 0;
  for (size_t at = 0, start = 0; at < text.size(); ++at) {
    if (is_white_space(text[at]) != is_white_space(text[start])) start = at;
    longest = std::max(longest, at + 1 - start);
  }
  return kTokenizingBytesPerByte * text.size() + kMergingBytesPerByte * longest;
}

uint64_t schema_bytes(size_t text_bytes) { return kAutomatonBytes + kBytesPerJsonValue / 2 * text_bytes; }

std::optional<uint64_t> prose_file_bytes(const Path& file) {
  std::error_code unknown;
  const uint64_t size = file_size(file, unknown);
  if (unknown || size > kMaxTextFileBytes) return std::nullopt;
  const std::string extension = lower_case(file.extension().string());
  const bool has_rows = extension == ".jsonl" || extension == ".ndjson";
  return kTokenizingBytesPerByte * size + (has_rows ? kBytesPerJsonValue * most_values_in_a_line(file) : 0);
}

uint64_t room_left(const MemoryBudget& ram) {
  const uint64_t budget = budget_within_reach(ram);
  return budget - std::min(budget, resident_bytes() + kRoomToSpare);
}

void require_room(const MemoryBudget& ram, uint64_t bytes, std::string_view what) {
  if (bytes <= room_left(ram)) return;
  // With a margin, since the process's size differs a little from run to run.
  const uint64_t millions = (resident_bytes() + kRoomToSpare + bytes) / 1'000'000 + 2;
  fail("{} of memory is too little for {}: this needs at least {} (--ram {}M); {}, or shorten it",
       format_bytes(budget_within_reach(ram)), what, format_bytes(millions * 1'000'000), millions,
       ram.is_given() ? "raise --ram" : "free some memory");
}

std::string read_within(const MemoryBudget& ram, size_t most, FunctionRef<std::string(size_t limit)> read) {
  // The bytes are copied as they grow, and again if they are UTF-16.
  const uint64_t room =
      std::max(kSmallInputBytes, std::min(budget_within_reach(ram) / 8, room_left(ram) / 5));
  try {
    return read(std::min<uint64_t>(most, room));
  } catch (const Error& error) {
    if (room >= most || !std::string_view(error.what()).ends_with("limit of " + format_bytes(room))) throw;
    fail("{}, which the memory budget sets; {}, or shorten it", error.what(),
         ram.is_given() ? "raise --ram" : "free some memory");
  }
}

}  // namespace zubda::api
