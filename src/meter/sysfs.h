#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

// Reads the kernel's small files. What cannot be read is absent, and never an error.
namespace zubda::meter {

/// Without the space around it.
std::string read_attribute(const Path& file);
std::optional<double> read_number(const Path& file);
/// Those whose names begin and end so, in order of name.
std::vector<Path> entries_of(const Path& folder, std::string_view prefix = "", std::string_view suffix = "");
/// What stands beside a hwmon channel's "temp1_input" as "temp1_label".
std::string label_of(const Path& channel);

/// The CPU time of this process's descendants: those that have ended, and those that still run.
double descendants_cpu_seconds();
/// A process and all that descend from it.
std::vector<int> family_of(int process);
std::vector<int> children_of(int process);

struct ProcessTimes {
  int process = 0;
  double start = 0;  ///< In seconds since boot.
  double own_seconds = 0;
  double reaped_seconds = 0;  ///< Of the children that it has waited for.
};
/// Nothing once it has been waited for.
std::optional<ProcessTimes> times_of(int process);
/// When it began, which tells it from a later one of its number. Nothing once it has ended.
std::optional<double> start_of(int process);
/// That of all processes, summed over the CPUs.
double machine_cpu_seconds(const Path& proc);
size_t count_cpus(const Path& proc);

/// Where /sys and /proc are, for a MeterOptions::sysfs_root.
struct Roots {
  explicit Roots(const Path& given);
  Path sys;
  Path proc = "/proc";
};

}  // namespace zubda::meter
