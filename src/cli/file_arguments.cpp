#include "cli/file_arguments.h"

#include "base/error.h"
#include "store/packed/chunk_stream.h"

namespace zubda::cli {

void declare_stream_threads(Arguments& arguments, size_t& threads) {
  arguments.count("--threads", threads, 1, kMaxThreads,
                  fmt::format("Default: the usable CPUs. At most {} are used", kMaxStreamThreads));
}

void OutputArguments::declare(Arguments& arguments) {
  arguments.required("-o,--output", "DIR", folder, "The folder to write");
  arguments.flag("--force", force, "Replace the model that Zubda wrote in a folder that exists");
  declare_stream_threads(arguments, threads);
}

}  // namespace zubda::cli
