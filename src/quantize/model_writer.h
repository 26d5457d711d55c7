#pragma once

#include "quantize/candidate_file.h"
#include "quantize/quantize.h"

namespace zubda {

/// What a size would give.
struct SizeEstimate {
  uint64_t bytes;
  double divergence;
};

struct WrittenCandidate {
  Path path;
  uint64_t bytes;
  std::map<std::string, uint64_t> weights_by_format;
};

/// The kind of output that the ladder makes: a folder in our format, or a GGUF file. It holds the latest
/// candidate and the best.
class ModelWriter {
 public:
  /// Refuses an output that must not be written.
  static std::unique_ptr<ModelWriter> open(const ModelSource& source, const QuantizeOptions& options);
  virtual ~ModelWriter() = default;

  /// Before any work. Refuses a model that it cannot hold.
  virtual void prepare(const LayeredModel& /*model*/, Inventory& /*inventory*/) {}
  /// No budget below this can be met.
  virtual uint64_t least_bytes(const Ingredients& from) const = 0;
  /// Of the best model within `bytes`, or else of the smallest.
  virtual SizeEstimate estimate(const Ingredients& from, uint64_t bytes) const = 0;
  /// Writes that model. `trained` is as for Ingredients::write().
  virtual WrittenCandidate write(const Ingredients& from, uint64_t bytes,
                                 FunctionRef<std::optional<RoundedMatrix>(size_t matrix)> trained) = 0;
  virtual void keep_latest() = 0;
  /// Gives the one that was kept its name.
  virtual void publish(const QuantizeResult& result) = 0;
};

}  // namespace zubda
