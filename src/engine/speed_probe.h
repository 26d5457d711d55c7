#pragma once

#include "engine/assembly.h"

namespace zubda {

// Each takes about a second.

/// The bytes per second at which this model's runs come from disk, checked and ready to multiply.
double measure_disk(Assembly& model, size_t ring_slots);
/// The bytes per second at which its weights in memory are multiplied by one token. Loads `room_bytes` of
/// them at most.
double measure_products(Assembly& model, uint64_t room_bytes);

}  // namespace zubda
