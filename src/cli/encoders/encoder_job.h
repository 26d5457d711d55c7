#pragma once

#include "api/encoder_setup.h"
#include "cli/common_arguments.h"
#include "cli/metering.h"
#include "encoders/running/data.h"
#include "encoders/running/session.h"

// What the commands share when they run a classifier or a text encoder.
namespace zubda::cli {

class Failures;
struct ModelArguments;

using api::kEncoders;

/// The flags for a model whose files do not say all of what it is.
void declare_description(Arguments& arguments, encoders::Description& description);

struct EncoderJob : api::ModelSetup {
  /// From the flags of a command that also runs language models, and refuses those that suit only them.
  static EncoderJob of(const Command& command, ModelArguments& arguments);
  /// For a command of its own.
  void declare(Arguments& arguments);

  encoders::Model open() { return api::open_encoder(*this); }
  encoders::DataOptions data_options(bool labelled);
  /// The caller has `more_bytes` yet to take.
  std::unique_ptr<encoders::Session> load_session(std::vector<const encoders::Model*> models,
                                                  Metering& metering, uint64_t more_bytes = 0);
  /// Ends the JSON list of results with the figures, and fails if any input did.
  void finish_results(Metering& metering, const encoders::Session& session, const Failures& failures,
                      size_t count) const;
  /// Refuses an output that is one of the model's files, or of `inputs`.
  static void check_output(std::string_view flag, const Path& output, const encoders::Model& opened,
                           std::vector<Path> inputs);

  bool json = false;
};

/// Names each example that could not be used, and counts those that were cut.
class Failures {
 public:
  /// Whether it is one of them.
  bool note_if_failed(const encoders::Session::Result& result);
  size_t count() const { return count_; }
  /// Notes the cuts first.
  void fail_if_any(size_t all) const;

 private:
  size_t count_ = 0;
  size_t cut_ = 0;
  std::string first_cut_;
};

struct EncoderBenchOptions {
  std::optional<size_t> tokens;
  size_t items;
  size_t repeats;
  size_t warmup;
};

void bench_encoder(EncoderJob job, const EncoderBenchOptions& options, Metering& metering);
void evaluate_encoder(EncoderJob job, const Path& data, const std::optional<std::string>& reference,
                      Metering& metering);

}  // namespace zubda::cli
