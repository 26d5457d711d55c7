#include <gtest/gtest.h>

#include "base/progress.h"
#include "engine/load_model.h"
#include "engine/tiny_model.h"
#include "support/fails_with.h"

namespace zubda::testing {
namespace {

TEST(MemoryBudget, LendsWhatIsLeftAndGetsItBack) {
  MemoryBudget budget(100, true);
  Reservation first = budget.reserve(10, 70);
  const Reservation second = budget.reserve(10, 70);
  EXPECT_EQ(std::pair(bytes_of(first), bytes_of(second)), std::pair(70UL, 30UL));
  const Reservation overdraft = budget.reserve(5);
  EXPECT_EQ(std::pair(budget.taken(), budget.left()), std::pair(105UL, 0UL));
  first.reset();
  EXPECT_EQ(budget.left(), 65U);
}

TEST(Runtime, ModelsShareItsBudgetAndThreads) {
  const TinyModel model;
  const std::unique_ptr<const ModelSource> source = open_source(model.path());
  Runtime runtime({.threads = 3, .ram = 200'000'000});
  const auto [least, ample] = bytes_to_load(runtime, *source, {});
  std::unique_ptr<Engine> first = load_model(runtime, *source, {});
  EXPECT_EQ(first->threads(), 3U);
  EXPECT_EQ(runtime.ram.taken(), first->plan().peak_bytes());
  EXPECT_LE(runtime.ram.taken(), ample);

  const Reservation requests = runtime.ram.reserve(runtime.ram.left() - least / 2);
  EXPECT_TRUE(fails_with([&] { load_model(runtime, *source, {}); }, {"too little", "--ram 20"}));
  first.reset();
  EXPECT_EQ(runtime.ram.taken(), bytes_of(requests));
  EXPECT_LE(load_model(runtime, *source, {})->plan().peak_bytes(), runtime.ram.capacity());
}

TEST(Runtime, WhatABudgetCostsGoesToTheSinkOfNotes) {
  const TinyModel model(R"("model_type": "llama", "max_position_embeddings": 8192)", {.layers = 40});
  const std::unique_ptr<const ModelSource> source = open_source(model.path());
  Runtime roomy({.threads = 1});
  Runtime tight({.threads = 1, .ram = bytes_to_load(roomy, *source, {}).first});
  std::string notes;
  const NoteSink before = replace_note_sink([&](std::string_view text) { notes += text; });
  load_model(tight, *source, {});
  replace_note_sink(before);
  EXPECT_NE(notes.find("tokens instead of 8,192"), std::string::npos) << notes;
}

/// A model whose config is in no file, as in formats that keep it among their metadata.
class MadeUpSource final : public ModelSource {
 public:
  MadeUpSource(const Path& weights, std::string config)
      : ModelSource(weights, weights), config_(std::move(config)) {}

  std::optional<uint64_t> size_of(const Path& file) const override {
    return file == "config.json" ? std::optional(config_.size()) : std::nullopt;
  }
  std::string read(const Path& /*file*/, size_t /*limit*/) const override { return config_; }

 private:
  ModelTensors open_tensors() const override { return ModelTensors::open(path()); }

  std::string config_;
};

TEST(ModelSource, NeedNotBeAFolder) {
  const TinyModel model;
  const MadeUpSource source(model.path() / "model.safetensors",
                            read_file(model.path() / "config.json", 1 << 20));
  std::filesystem::remove(model.path() / "config.json");
  Runtime runtime({.threads = 1});
  EXPECT_EQ(load_model(runtime, source, {})->context(), 400U);
}

TEST(MatrixView, MayTakeEveryOtherColumnOfATensor) {
  const TinyModel model;
  const ModelTensors tensors = ModelTensors::open(model.path());
  const ModelTensor table = tensors.find("model.embed_tokens.weight").value_or(ModelTensor());
  MatrixReader plain_reader;
  const float* plain = plain_reader.read_floats({"table", true, table, 0, 101, 72, 72, 1}, 0, 101);
  const MatrixView odd = {"table", false, table, 1, 101, 36, 72, 2};
  MatrixReader reader;
  for (const MatrixView& view : {odd, odd.transpose(), odd.transpose().slice(3, 20)}) {
    const float* values = reader.read_floats(view, 5, 9);
    for (size_t i = 0; i < 9 * view.columns; ++i) {
      const size_t row = 5 + i / view.columns;
      ASSERT_EQ(values[i],
                plain[view.first_element + row * view.row_step + i % view.columns * view.column_step]);
    }
  }
}

}  // namespace
}  // namespace zubda::testing
