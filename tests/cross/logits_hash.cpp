// logits_hash FOLDER ID...  prints the instruction set, and the hash that `zubda eval` gives one chunk of
// those ids.
#include <fmt/core.h>

#include "engine/evaluate.h"
#include "engine/load_model.h"

int main(int argc, char** argv) try {
  std::vector<zubda::TokenId> ids;
  for (int i = 2; i < argc; ++i) ids.push_back(std::stoi(argv[i]));
  zubda::Runtime runtime;
  const auto engine =
      zubda::load_model(runtime, *zubda::open_source(argv[1]), {.context = ids.size(), .batch = 7});
  fmt::print("{} {}\n", engine->instruction_set(),
             zubda::evaluate(*engine, ids, std::nullopt, nullptr).logits_hash);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
