#include "base/resources.h"

#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <fstream>
#include <thread>
#include <vector>

#include "base/bits.h"

namespace zubda {
namespace {

/// The numbers at the start of each of these files. "max" and "-1", which mean no limit, end a file's.
std::vector<uint64_t> leading_numbers(const Path& folder, std::initializer_list<const char*> names) {
  std::vector<uint64_t> numbers;
  for (const char* name : names) {
    std::ifstream file(folder / name);
    for (int64_t number = 0; file >> number && number >= 0;) numbers.push_back(number);
  }
  return numbers;
}

/// The number after `name` at the start of a line.
std::optional<uint64_t> field(const Path& path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name)) return std::strtoull(&line[name.size()], nullptr, 10);
  }
  return std::nullopt;
}

/// A "Name:   123 kB" line of a file under /proc.
std::optional<uint64_t> kibibyte_field(const Path& path, std::string_view name) {
  const std::optional<uint64_t> kibibytes = field(path, name);
  return kibibytes ? std::optional(*kibibytes * 1024) : std::nullopt;
}

std::vector<uint64_t> memory_limits(const Path& folder) {
  return leading_numbers(folder, {"memory.max", "memory.high", "memory.limit_in_bytes"});
}

/// What a cgroup holds that the kernel cannot take back.
uint64_t cgroup_usage(const Path& folder) {
  const std::optional<uint64_t> version1 = field(folder / "memory.usage_in_bytes", "");
  uint64_t used = version1.value_or(field(folder / "memory.current", "").value_or(0));
  for (const std::string name : {"active_file ", "inactive_file "})
    used -= std::min(used, field(folder / "memory.stat", version1 ? "total_" + name : name).value_or(0));
  return used;
}

/// The folders of this process's cgroups for one controller, with all their parents. In a container the
/// deeper ones may not exist, since its own group is mounted as the root.
std::vector<Path> cgroup_folders(const Path& root, const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // "<id>:<controllers>:<path>"
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const bool version2 = controllers.empty();
    if (!version2 && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    folders.push_back(root / "sys/fs/cgroup" / (version2 ? "" : controller));
    for (const Path& part : Path(line.substr(second + 1)).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

double seconds_of(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

template <typename T>
void lower_to(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

}  // namespace

std::optional<size_t> cgroup_cpu_quota(const Path& root) {
  std::optional<size_t> quota;
  for (const Path& folder : cgroup_folders(root, "cpu")) {
    const auto time_and_period =
        leading_numbers(folder, {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"});
    if (time_and_period.size() == 2 && time_and_period[0] > 0 && time_and_period[1] > 0) {
      lower_to(quota, divide_up(time_and_period[0], time_and_period[1]));
    }
  }
  return quota;
}

size_t usable_cpus() {
  cpu_set_t allowed;
  const size_t cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                          ? CPU_COUNT(&allowed)
                          : std::max(1U, std::thread::hardware_concurrency());
  return std::min(cpus, cgroup_cpu_quota().value_or(cpus));
}

std::string allowed_cpus() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return "all";
  std::string list;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
    list += CPU_ISSET(cpu, &allowed) ? std::to_string(cpu) + " " : "";
  return list;
}

int process_id() { return getpid(); }

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

double cpu_seconds() { return seconds_of(CLOCK_PROCESS_CPUTIME_ID); }
double thread_cpu_seconds() { return seconds_of(CLOCK_THREAD_CPUTIME_ID); }

std::optional<uint64_t> available_memory_bytes(const Path& root) {
  std::optional<uint64_t> available = kibibyte_field(root / "proc/meminfo", "MemAvailable:");
  for (const Path& folder : cgroup_folders(root, "memory")) {
    for (const uint64_t limit : memory_limits(folder))
      lower_to(available, limit - std::min(limit, cgroup_usage(folder)));
  }
  return available;
}

std::optional<uint64_t> cgroup_memory_limit(const Path& root) {
  std::optional<uint64_t> tightest;
  for (const Path& folder : cgroup_folders(root, "memory")) {
    for (const uint64_t limit : memory_limits(folder)) lower_to(tightest, limit);
  }
  return tightest;
}

void relax_file_limits() {
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

void keep_freed_memory([[maybe_unused]] bool keeps) {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, keeps ? 32 << 20 : 512 << 10);
  mallopt(M_TRIM_THRESHOLD, keeps ? 256 << 20 : 1 << 20);
#endif
}

void share_one_heap() { mallopt(M_ARENA_MAX, 1); }

void release_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

uint64_t resident_bytes() { return kibibyte_field("/proc/self/status", "VmRSS:").value_or(0); }

// Not getrusage: its figure carries over from the parent process across exec.
uint64_t peak_resident_bytes() { return kibibyte_field("/proc/self/status", "VmHWM:").value_or(0); }

}  // namespace zubda
