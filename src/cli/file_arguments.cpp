#include "cli/file_arguments.h"

#include <cmath>

#include "base/error.h"
#include "base/progress.h"
#include "store/model_source.h"
#include "store/packed/chunk_stream.h"

namespace zubda::cli {

void declare_stream_threads(Arguments& arguments, size_t& threads) {
  arguments.count("--threads", threads, 1, kMaxThreads,
                  fmt::format("Default: the usable CPUs. At most {} are used", kMaxStreamThreads));
}

void OutputArguments::declare(Arguments& arguments) {
  arguments.required("-o,--output", "DIR", folder, "The folder to write");
  arguments.flag("--force", force, "Replace the model in a folder that exists");
  declare_stream_threads(arguments, threads);
}

OriginalFiles open_files(const std::string& model) {
  OriginalFiles files = OriginalFiles::open_all(resolve_model(model, ModelParts::kAll));
  for (const std::string& folder : files.skipped())
    note(fmt::format("Leaving out the folder {}, which is hidden or already packed", quote(folder)));
  return files;
}

void refuse_quantized(const OriginalFiles& files, const std::string& model) {
  if (files.quantized())
    fail(
        "{} is already quantized: it has no original bits to restore, and nothing to gain from packing; give "
        "the original model",
        model);
}

OriginalFiles open_packed(const std::string& model) {
  OriginalFiles files = open_files(model);
  if (files.packed() == nullptr) fail("{} is not packed; give a folder that `zubda pack` wrote", model);
  return files;
}

double bits_per_weight(uint64_t bytes, uint64_t weights) {
  return weights == 0 ? 0 : 8 * static_cast<double>(bytes) / static_cast<double>(weights);
}

std::string describe_change(uint64_t before, uint64_t after) {
  const double change = before == 0 ? 0 : static_cast<double>(after) / static_cast<double>(before) - 1;
  return fmt::format("{:.1f}% {}", 100 * std::abs(change), after > before ? "larger" : "smaller");
}

}  // namespace zubda::cli
