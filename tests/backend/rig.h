#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "backend/cpu/cpu_backend.h"

namespace zubda::testing {

const cpu::KernelTable& wide_kernels();

inline std::vector<cpu::InstructionSet> runnable_sets() {
  std::vector<cpu::InstructionSet> sets = {{"wide", &wide_kernels()}};
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) {
    if (set.kernels != nullptr) sets.push_back(set);
  }
  return sets;
}

inline ::testing::AssertionResult same_bits(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::bit_cast<uint32_t>(actual[i]) != std::bit_cast<uint32_t>(expected[i])) {
      return ::testing::AssertionFailure() << "value " << i << " is " << actual[i] << ", not " << expected[i];
    }
  }
  return ::testing::AssertionSuccess();
}

/// A back end, with the means to put data on it and get results back.
class Rig final : private WeightSource {
 public:
  Rig(cpu::InstructionSet set, size_t threads) : pool_(threads), backend_(make_cpu_backend(set, pool_)) {}
  ~Rig() override { EXPECT_EQ(loans_, 0); }

  bool streams = false;  ///< Whether to say that no matrix is pinned.
  std::atomic<size_t> borrows = 0;

  Backend* operator->() { return backend_.get(); }

  /// Full of NaN, so that any use of padding or of unwritten memory shows.
  Buffer buffer(size_t bytes) {
    const Buffer made = {memories_.emplace_back(backend_->allocate(bytes)).get(), 0, bytes};
    backend_->write(std::vector(bytes, std::byte{0xFF}), made);
    return made;
  }
  Rows rows(size_t count, size_t width) { return {buffer(Rows::bytes_for(count, width)), count, width}; }

  Rows upload(std::span<const float> values, size_t width) {
    const Rows made = rows(values.size() / width, width);
    for (size_t row = 0; row < made.count; ++row) {
      backend_->write(std::as_bytes(values.subspan(row * width, width)), made.slice(row, 1).buffer);
    }
    return made;
  }

  std::vector<float> download(Rows from) {
    std::vector<float> values(from.count * from.width);
    for (size_t row = 0; row < from.count; ++row) {
      backend_->read(from.slice(row, 1).buffer,
                     std::as_writable_bytes(std::span(values).subspan(row * from.width, from.width)));
    }
    return values;
  }

  void project(Rows in, const Projection& projection) {
    const ProjectionGroup group = {in, {&projection, 1}};
    backend_->project({&group, 1});
  }

  std::vector<float> product(const Matrix& matrix, const std::vector<float>& in) {
    const Linear linear = {matrix, {}};
    const Projection projection = {&linear, rows(in.size() / matrix.columns, matrix.rows)};
    project(upload(in, matrix.columns), projection);
    return download(projection.out);
  }

  template <typename Value>
  Matrix matrix(const Format& format, const std::vector<Value>& values, size_t columns) {
    const Matrix made(this, runs_.size(),
                      RunLayout(format.quantized_bits != 0 ? kQuantizedType : format.type,
                                values.size() / columns, columns));
    const auto rows_at = [&](size_t first, size_t /*count*/) {
      return reinterpret_cast<const std::byte*>(&values[first * columns]);
    };
    for (size_t run = 0; run < made.layout.runs(); ++run) {
      std::vector<std::byte>& bytes = runs_.emplace_back(made.layout.max_run_bytes(run));
      bytes.resize(encode_run(made.layout, run, format, rows_at, bytes.data()));
      bytes.shrink_to_fit();  // So that the address sanitizer sees any read beyond the run.
    }
    return made;
  }

 private:
  const std::byte* borrow(size_t run) override {
    ++loans_;
    ++borrows;
    return runs_[run].data();
  }
  void give_back(size_t /*run*/) override { --loans_; }
  bool is_pinned(const Matrix& /*matrix*/) const override { return !streams; }

  ThreadPool pool_;
  std::unique_ptr<Backend> backend_;
  std::vector<std::unique_ptr<Memory>> memories_;
  std::vector<std::vector<std::byte>> runs_;
  std::atomic<int> loans_ = 0;
};

/// Runs a test once for each instruction set.
class EachSet : public ::testing::TestWithParam<cpu::InstructionSet> {
 protected:
  Rig rig{GetParam(), 3};
  Rig portable{cpu::choose_instruction_set("portable"), 1};
};

}  // namespace zubda::testing
