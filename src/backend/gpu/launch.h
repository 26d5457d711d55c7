#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace zubda::gpu {

/// On a device. 0 is none.
using Address = uint64_t;
using uint = uint32_t;

#include "backend/gpu/kernels/arguments.h"

#define ZUBDA_ENUMERATOR(name) name,
enum class Kernel : uint32_t { ZUBDA_EACH_KERNEL(ZUBDA_ENUMERATOR) };
#undef ZUBDA_ENUMERATOR
#define ZUBDA_NAME(name) #name,
constexpr std::array kKernelNames = {ZUBDA_EACH_KERNEL(ZUBDA_NAME)};
#undef ZUBDA_NAME

/// Blocks of kThreads threads.
struct Grid {
  Grid(size_t across, size_t down = 1, size_t deep = 1) : x(across), y(down), z(deep) {}
  bool operator==(const Grid&) const = default;

  uint32_t x, y, z;
};

struct Launch {
  template <typename Arguments>
  Launch(Kernel which, Grid blocks, const Arguments& values)
      : kernel(which), grid(blocks), bytes(sizeof values) {
    static_assert(sizeof values <= sizeof arguments);
    std::memcpy(arguments.data(), &values, sizeof values);
  }
  bool operator==(const Launch&) const = default;
  size_t number() const { return static_cast<size_t>(kernel); }
  const char* name() const { return kKernelNames[number()]; }

  Kernel kernel;
  Grid grid;
  size_t bytes;
  std::array<uint64_t, 20> arguments = {};
};

/// Sizes and counts, as the kernels take them.
constexpr uint narrow(size_t value) { return static_cast<uint>(value); }

}  // namespace zubda::gpu
