#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/harness.h"
#include "support/same_bits.h"

namespace zubda::testing {

const cpu::KernelTable& wide_kernels();

inline std::vector<cpu::InstructionSet> runnable_sets() {
  std::vector<cpu::InstructionSet> sets;
#ifdef ZUBDA_WIDE_KERNELS
  sets.push_back({"wide", &wide_kernels()});
#endif
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) {
    if (set.kernels != nullptr) sets.push_back(set);
  }
  return sets;
}

inline std::string name_of_set(const ::testing::TestParamInfo<cpu::InstructionSet>& set) {
  std::string name(set.param.name);
  std::erase(name, '-');
  return name;
}

/// The CPU back end, with a count of what it borrows.
class Rig final : private std::unique_ptr<ThreadPool>, public HostHarness {
 public:
  Rig(cpu::InstructionSet set, size_t threads)
      : unique_ptr(std::make_unique<ThreadPool>(threads)), HostHarness(make_cpu_backend(set, *get())) {}
  ~Rig() override { EXPECT_EQ(loans_, 0); }

  using HostHarness::operator->;

  bool streams = false;  ///< Whether to say that no matrix is pinned.
  std::atomic<size_t> borrows = 0;

 private:
  const std::byte* borrow(size_t run) override {
    ++loans_;
    ++borrows;
    return HostHarness::borrow(run);
  }
  void give_back(size_t /*run*/) override { --loans_; }
  bool is_pinned(const Matrix& /*matrix*/) const override { return !streams; }

  std::atomic<int> loans_ = 0;
};

/// Runs a test once for each instruction set.
class EachSet : public ::testing::TestWithParam<cpu::InstructionSet> {
 protected:
  Rig rig{GetParam(), 3};
  Rig portable{cpu::choose_instruction_set("portable"), 1};
};

}  // namespace zubda::testing
