#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <fstream>

#include "base/resources.h"
#include "base/thread_pool.h"
#include "support/fails_with.h"
#include "support/scratch_folder.h"

namespace zubda::testing {
namespace {

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const size_t threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (size_t job = 0; job < 3000; ++job) {
      std::vector<int> runs(job % 23);
      pool.run(runs.size(), [&](size_t task, size_t thread) { runs[task] += thread < threads ? 1 : 9; });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  }
}

TEST(ThreadPool, PassesOnAFailureAndCarriesOn) {
  ThreadPool pool(3);
  const auto failing = [](size_t task, size_t /*thread*/) {
    if (task == 70) fail("task {} broke", task);
  };
  EXPECT_TRUE(fails_with([&] { pool.run(100, failing); }, {"task 70"}));
  std::atomic<size_t> done = 0;
  pool.run(100, [&](size_t, size_t) { ++done; });
  EXPECT_EQ(done, 100U);
}

TEST(ThreadPool, ASecondCallerNeitherWaitsNorSharesAFailure) {
  ThreadPool pool(3);
  std::atomic<bool> is_busy = false;
  std::atomic<size_t> done = 0;
  std::jthread second([&] {
    is_busy.wait(false);
    pool.run_in_order(50, [&](size_t, size_t) { ++done; });
  });
  const auto hold_and_fail = [&](size_t task, size_t /*thread*/) {
    if (task == 1) fail("the first job broke");
    is_busy = true;
    is_busy.notify_one();
    while (done != 50) std::this_thread::yield();
  };
  EXPECT_TRUE(fails_with([&] { pool.run(2, hold_and_fail); }, {"the first job"}));
  is_busy = true;
  is_busy.notify_one();
  second.join();
  EXPECT_EQ(done, 50U);
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  ThreadPool pool(3);
  const auto call = [&] {
    for (size_t job = 0; job < 2000; ++job) {
      std::vector<int> runs(job % 11);
      pool.run(runs.size(), [&](size_t task, size_t /*thread*/) { ++runs[task]; });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  };
  const std::jthread other(call);
  call();
}

size_t sleeping_threads() {
  size_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string line;
    std::getline(std::ifstream(task.path() / "stat"), line);
    count += line.find(") S ") != std::string::npos ? 1 : 0;
  }
  return count;
}

TEST(ThreadPool, SleepsWhenIdle) {
  const size_t before = sleeping_threads();
  ThreadPool pool(4);
  pool.run(100, [](size_t, size_t) {});
  for (int attempt = 0; attempt < 3000 && sleeping_threads() < before + 3; ++attempt) usleep(10000);
  EXPECT_GE(sleeping_threads(), before + 3);
}

TEST(Resources, FollowAffinity) {
  cpu_set_t all;
  ASSERT_EQ(sched_getaffinity(0, sizeof all, &all), 0);
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT_EQ(ThreadPool().size(), 1U);
  sched_setaffinity(0, sizeof all, &all);
}

class FakeSystem : public ::testing::Test {
 protected:
  void write(const Path& name, std::string_view text) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    root.write(name.string(), text);
  }
  ScratchFolder root;
};

TEST_F(FakeSystem, TheTightestVersion2LimitCounts) {
  write("proc/self/cgroup", "0::/jobs/ours\n");
  write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\nSwapFree: 0 kB\n");
  write("sys/fs/cgroup/jobs/ours/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt);
  EXPECT_EQ(available_memory_bytes(root.path()), 8000U * 1024);
  write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/jobs/memory.max", "5000000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), 3U);
  EXPECT_EQ(available_memory_bytes(root.path()), 5000000U);
  write("sys/fs/cgroup/jobs/memory.current", "3000000\n");
  write("sys/fs/cgroup/jobs/memory.stat", "anon 1\ninactive_file 500000\nactive_file 200000\n");
  EXPECT_EQ(available_memory_bytes(root.path()), 2700000U);
  EXPECT_EQ(cgroup_memory_limit(root.path()), 5000000U);
}

TEST_F(FakeSystem, AVersion1MemoryLimitCountsLessWhatIsInUseAndWithoutSwap) {
  write("proc/self/cgroup", "4:memory:/ours\n");
  write("proc/meminfo", "MemAvailable: 8000 kB\nSwapFree: 9000 kB\n");
  write("sys/fs/cgroup/memory/ours/memory.limit_in_bytes", "5000000\n");
  write("sys/fs/cgroup/memory/ours/memory.usage_in_bytes", "4000000\n");
  write("sys/fs/cgroup/memory/ours/memory.stat",
        "active_file 7\ntotal_inactive_file 3000000\ntotal_active_file 0\n");
  EXPECT_EQ(available_memory_bytes(root.path()), 4000000U);
}

TEST_F(FakeSystem, AVersion1ContainerSeesItsGroupAsTheRoot) {
  write("proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), 1U);
}

}  // namespace
}  // namespace zubda::testing
