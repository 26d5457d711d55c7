#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace zubda {

/// XXH3-64, which files store.
uint64_t checksum_of(std::span<const std::byte> bytes);

}  // namespace zubda
