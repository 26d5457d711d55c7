#pragma once

#include "backend/cpu/instruction_sets.h"
#include "encoders/running/runner.h"
#include "engine/runtime.h"

namespace zubda::encoders {

constexpr size_t kMaxBatchItems = 4096;

struct SessionOptions {
  std::string isa = "auto";
  size_t batch = 0;                  ///< Items in a step. 0: a few, or fewer if memory is short.
  uint64_t most_bytes = UINT64_MAX;  ///< Of what the budget has left.
};

/// Models that are loaded within one budget, and take examples together.
class Session {
 public:
  /// With an output for each model, or with none and the reason. An output may have a row for each token.
  struct Result {
    const Example& example;
    std::string problem;
    std::vector<std::span<const float>> outputs;
    size_t tokens = 0;
    bool cut = false;
    bool model_failed = false;          ///< Whether the problem lies in the model, and not in the example.
    std::span<const TokenId> ids = {};  ///< These two are the last model's.
    TokenRange last_text = {};
  };

  /// The runtime and the models must outlive it.
  Session(Runtime& runtime, std::vector<const Model*> models, const SessionOptions& options);

  /// What a model takes with all its weights held, beyond what the process already has.
  static uint64_t ample_bytes(const Model& model, const std::string& isa, size_t threads);
  /// What so many prepared inputs and their results take.
  static uint64_t item_bytes(const Model& model, size_t count);

  /// Gives each result to `receive`, in order. `outputs` has a node for each model. An example that cannot be
  /// used fails alone. If `receive` or the interrupt check throws, the run ends and the session stays usable.
  /// Its memory is within the plan, however many and large the examples are.
  void run(std::span<const Example> examples, std::span<const size_t> outputs,
           FunctionRef<void(const Result&)> receive);

  /// For a caller that shares out the runtime's RAM itself.
  void give_back_reservation() { ram_.reset(); }

  Runner& runner() { return *runners_[0]; }
  /// What the first model has taken in run(), without decoding or tokenizing.
  double running_seconds() const { return running_seconds_; }
  /// Adds its weights' form and size, the memory, the instruction set and the threads.
  void describe(Json::Object& report) const;
  std::string describe() const;
  double bits_per_weight() const;

 private:
  void run_batch(std::span<const Example> examples, std::span<const size_t> outputs,
                 FunctionRef<void(const Result&)> receive);

  std::vector<const Model*> models_;
  cpu::InstructionSet instruction_set_;
  ThreadPool& pool_;
  uint64_t capacity_;
  Reservation ram_;
  uint64_t decoding_bytes_ = 0;  ///< For all threads.
  std::vector<std::unique_ptr<Runner>> runners_;
  double running_seconds_ = 0;
};

}  // namespace zubda::encoders
