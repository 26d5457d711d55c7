#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"

namespace zubda {

/// The CPUs that this process may use: its affinity mask, capped by its cgroup's quota.
size_t usable_cpus();
/// The affinity mask, as text that is the same for processes with the same CPUs.
std::string allowed_cpus();
std::string host_name();
int process_id();

/// The processor time of all threads, and of this one.
double cpu_seconds();
double thread_cpu_seconds();

/// The tightest CPU quota of this process's cgroup (v1 or v2) and its parents, rounded up to whole CPUs.
/// `root` is where proc/ and sys/ are found.
std::optional<size_t> cgroup_cpu_quota(const Path& root = "/");

/// The memory that this process could still fill without swapping: the system's available memory, capped by
/// what its cgroups (v1 or v2) have left. Cached files count as free.
std::optional<uint64_t> available_memory_bytes(const Path& root = "/");

/// The tightest limit of those cgroups.
std::optional<uint64_t> cgroup_memory_limit(const Path& root = "/");

/// Lets the process hold a model of thousands of shards open, and makes a write beyond the file-size limit an
/// error instead of a signal.
void relax_file_limits();

/// For work that allocates and frees large blocks over and over: keeps them, instead of faulting them in
/// again; or with `keeps` false, gives them back at once.
void keep_freed_memory(bool keeps);

/// For a process of many brief threads, each of which would keep what it has freed.
void share_one_heap();
/// Gives the system back what the heap has free.
void release_freed_memory();

uint64_t resident_bytes();
/// The most memory that this process has had resident.
uint64_t peak_resident_bytes();

}  // namespace zubda
