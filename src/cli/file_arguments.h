#pragma once

#include "cli/command_line.h"
#include "store/packed/pack.h"

// The arguments of the commands that work on any model's files.

namespace zubda::cli {

void declare_stream_threads(Arguments& arguments, size_t& threads);

struct OutputArguments {
  void declare(Arguments& arguments);
  WriteOptions options() const { return {folder, force, threads}; }

  std::string folder;
  bool force = false;
  size_t threads = 0;
};

/// All of a model's files. Downloads it if need be.
OriginalFiles open_files(const std::string& model);
/// The same, or an error if the model is not packed.
OriginalFiles open_packed(const std::string& model);
void refuse_quantized(const OriginalFiles& files, const std::string& model);

/// 0 if there are no weights.
double bits_per_weight(uint64_t bytes, uint64_t weights);
/// "30.1% smaller", or "2.0% larger".
std::string describe_change(uint64_t before, uint64_t after);

}  // namespace zubda::cli
