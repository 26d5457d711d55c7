#include "quantize/training/tape.h"

#include <gtest/gtest.h>

#include "backend/cpu/cpu_backend.h"
#include "memory/arena.h"

namespace zubda::testing {
namespace {

struct Unlearning final : Learner {
  void multiply(const Matrix& /*matrix*/, bool /*backward*/, const View& /*in*/,
                const View& /*out*/) override {}
  void on_products(const View& /*inputs*/, std::span<const ProductGradient> /*products*/) override {}
};

TEST(Tape, AttentionsGradientGoesToTheCacheThatItRead) {
  ThreadPool pool(1);
  const cpu::InstructionSet set = cpu::choose_instruction_set("auto");
  const std::unique_ptr<Backend> backend = make_cpu_backend(set, pool);
  const Algebra algebra = {*set.kernels, pool};
  Tape tape(*backend, algebra);
  Arena arena(tape);
  const Attention attention = {{KvType::kF32, 1, 32, 32}, 1, 1};
  const Rows values[] = {arena.take_rows(1, 32), arena.take_rows(1, 32)};
  const Buffer pages[] = {arena.take(attention.layout.page_bytes()),
                          arena.take(attention.layout.page_bytes())};
  const KvSpan spans[] = {{0, 1, 0, {&pages[0], 1}}, {0, 1, 0, {&pages[1], 1}}};
  const Rows zeros = arena.take_rows(1, 32);
  const Rows out = arena.take_rows(1, 32);

  Unlearning learner;
  tape.record(learner);
  for (const size_t cache : {0, 1}) tape.store_kv(zeros, values[cache], attention.layout, {&spans[cache], 1});
  tape.attend(zeros, attention, {&spans[0], 1}, out);
  tape.gradient(out).at(0, 5) = 3;
  tape.backward();
  EXPECT_FLOAT_EQ(tape.gradient(values[0]).at(0, 5), 3);
  EXPECT_EQ(tape.gradient(values[1]).at(0, 5), 0);
}

}  // namespace
}  // namespace zubda::testing
