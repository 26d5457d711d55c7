#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace zubda {

static_assert(std::endian::native == std::endian::little, "every stored layout is little-endian");

constexpr size_t kCacheLineBytes = 64;

[[gnu::always_inline]] constexpr size_t divide_up(size_t value, size_t divisor) {
  return (value + divisor - 1) / divisor;
}
[[gnu::always_inline]] constexpr size_t round_up(size_t value, size_t multiple) {
  return divide_up(value, multiple) * multiple;
}

/// A T from an address of any alignment.
template <typename T>
[[gnu::always_inline]] inline T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
[[gnu::always_inline]] inline void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace zubda
