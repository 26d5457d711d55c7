#include "meter/sysfs.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/words.h"

namespace zubda::meter {
namespace {

/// Of the words at these places, which count clock ticks.
double seconds_in(std::string_view line, std::initializer_list<size_t> places) {
  std::vector<std::string_view> words = split(line, ' ');
  std::erase(words, "");
  double ticks = 0;
  for (const size_t place : places) ticks += place < words.size() ? to_number(words[place]).value_or(0) : 0;
  return ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

Path folder_of(int process) { return Path("/proc") / std::to_string(process); }

/// What follows its name, which may hold spaces.
std::string status_of(int process) {
  const std::string stat = read_attribute(folder_of(process) / "stat");
  return stat.substr(stat.rfind(')') + 1);
}

}  // namespace

std::string read_attribute(const Path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return "";
  std::string text(16384, '\0');
  text.resize(std::max<ssize_t>(read(descriptor, text.data(), text.size()), 0));
  close(descriptor);
  return std::string(trim(text));
}

std::optional<double> read_number(const Path& file) { return to_number(read_attribute(file)); }

std::vector<Path> entries_of(const Path& folder, std::string_view prefix, std::string_view suffix) {
  std::vector<Path> found;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with(prefix) && name.ends_with(suffix)) found.push_back(entry->path());
  }
  std::ranges::sort(found);
  return found;
}

std::string label_of(const Path& channel) {
  const std::string path = channel.string();
  return lower_case(read_attribute(path.substr(0, path.rfind('_')) + "_label"));
}

Roots::Roots(const Path& given) : sys(given) {
  std::error_code missing;
  if (given != "/sys" && !is_directory(given, missing))
    fail("--sysfs-root {} is not a folder; give one that is laid out as /sys", given.string());
  if (is_directory(given / "sys", missing)) sys = given / "sys";
  if (is_directory(given / "proc", missing)) proc = given / "proc";
}

double descendants_cpu_seconds() {
  rusage ended{};
  getrusage(RUSAGE_CHILDREN, &ended);
  double seconds = 0;
  for (const timeval& time : {ended.ru_utime, ended.ru_stime})
    seconds += static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_usec);
  const std::vector<int> family = family_of(getpid());
  for (const int process : std::span(family).subspan(1)) {
    if (const std::optional<ProcessTimes> times = times_of(process))
      seconds += times->own_seconds + times->reaped_seconds;
  }
  return seconds;
}

std::vector<int> family_of(int process) {
  std::vector<int> family = {process};
  for (size_t next = 0; next < family.size(); ++next)
    std::ranges::copy(children_of(family[next]), std::back_inserter(family));
  return family;
}

std::vector<int> children_of(int process) {
  std::vector<int> children;
  for (const Path& thread : entries_of(folder_of(process) / "task")) {
    std::ifstream listed(thread / "children");
    for (int child = 0; listed >> child;) children.push_back(child);
  }
  return children;
}

std::optional<ProcessTimes> times_of(int process) {
  const std::string status = status_of(process);
  if (status.empty()) return std::nullopt;
  return ProcessTimes{process, seconds_in(status, {19}), seconds_in(status, {11, 12}),
                      seconds_in(status, {13, 14})};
}

std::optional<double> start_of(int process) {
  const std::string status = status_of(process);
  return status.empty() || status.starts_with(" Z") ? std::nullopt : std::optional(seconds_in(status, {19}));
}

double machine_cpu_seconds(const Path& proc) {
  const std::string stat = read_attribute(proc / "stat");
  // User, nice, system, and both kinds of interrupts.
  return seconds_in(std::string_view(stat).substr(0, stat.find('\n')), {1, 2, 3, 6, 7});
}

size_t count_cpus(const Path& proc) {
  std::ifstream stat(proc / "stat");
  size_t count = 0;
  for (std::string line; std::getline(stat, line) && line.starts_with("cpu");)
    count += line.starts_with("cpu ") ? 0 : 1;
  return std::max<size_t>(count, 1);
}

}  // namespace zubda::meter
