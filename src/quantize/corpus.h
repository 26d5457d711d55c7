#pragma once

#include "engine/runtime.h"
#include "quantize/inventory.h"
#include "quantize/work_cache.h"

namespace zubda {

/// Sequences of one length. Nothing is both held out and seen.
struct Corpus {
  /// The end of the text is held out.
  static Corpus from_file(const Path& path, const Tokenizer& tokenizer, const DecoderConfig& config,
                          const Runtime& runtime);

  /// `count` of the seen sequences, evenly spaced; or all, if there are fewer.
  std::vector<Tokens> sample(size_t count) const;
  std::string fingerprint() const;

  std::vector<Tokens> seen;
  std::vector<Tokens> held_out;
};

constexpr size_t kSequenceTokens = 512;
constexpr size_t kHeldOutSequences = 8;
/// When nothing is calibrated and no quality is promised, a short check is enough.
constexpr size_t kQuickCheckTokens = 96;

/// A model that writes its own text, by sampling at temperature 1.
struct Writer {
  /// The memory that it needs, which callers must check.
  static uint64_t least_bytes(const Inventory& inventory);
  bool fits() const { return least_bytes(inventory) <= runtime.ram.capacity(); }
  /// Sequences [first, first + count) of an endless, repeatable series.
  std::vector<Tokens> write(size_t first, size_t count, size_t length) const;

  const ModelSource& source;
  const DecoderConfig& config;
  const Tokenizer& tokenizer;
  const Inventory& inventory;
  const WorkCache& cache;
  Runtime& runtime;
};

/// For a cache's dependencies.
std::string as_text(std::span<const Tokens> sequences);

}  // namespace zubda
