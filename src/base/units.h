#pragma once

#include <cstdint>
#include <string>

namespace zubda {

/// "512 B", "269 MB", "3.42 GB": powers of ten, three digits.
std::string format_bytes(uint64_t bytes);

/// "45 s", "3 min 20 s", "2 h 5 min".
std::string format_duration(double seconds);

}  // namespace zubda
