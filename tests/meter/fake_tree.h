#pragma once

#include <algorithm>

#include "meter/sampler.h"
#include "support/scratch_folder.h"

namespace zubda::testing {

/// A /sys and a /proc, laid out as the kernel's documentation has them, of a machine with four idle CPUs.
class FakeTree {
 public:
  FakeTree() {
    set("class/.keep", "");
    create_directories(folder_.path() / "proc");
    folder_.write("proc/stat", "cpu  0 0 0 0 0 0 0\ncpu0 0\ncpu1 0\ncpu2 0\ncpu3 0\n");
  }

  template <typename Value>
  void set(const std::string& name, const Value& value) const {
    const Path file = folder_.path() / "sys" / name;
    create_directories(file.parent_path());
    write_file(file, fmt::format("{}\n", value), IfExists::kReplace);
  }

  /// A zone such as "intel-rapl:0". A range of 0 is left out.
  void add_zone(const std::string& zone, std::string_view name, uint64_t microjoules,
                uint64_t range = kRange) const {
    set("class/powercap/" + zone + "/name", name);
    if (range != 0) set("class/powercap/" + zone + "/max_energy_range_uj", range);
    count(zone, microjoules);
  }
  template <typename Value>
  void count(const std::string& zone, const Value& microjoules) const {
    set("class/powercap/" + zone + "/energy_uj", microjoules);
  }

  MeterOptions options() const { return {.sysfs_root = folder_.path(), .counts_gpus = false}; }

  static constexpr uint64_t kRange = 262143328850;

 private:
  ScratchFolder folder_;
};

/// Samples a tree at times of the test's choosing, from 0.
class Recording {
 public:
  explicit Recording(const FakeTree& tree) : sampler(meter::Machine::find(tree.options())) { at(0); }
  void at(double seconds) { account.add(sampler.sample(seconds)); }
  Usage usage() const { return usage_of(account, sampler); }
  size_t flags(std::string_view name) const {
    return std::ranges::count(usage().flags, name, &MeterFlag::name);
  }

  meter::Sampler sampler;
  meter::Account account;
};

}  // namespace zubda::testing
