#pragma once

#include "models/blocks/layer_reader.h"

namespace zubda {

/// A layer's experts, in whichever of the family's ways they are stored. Those of another process are empty.
std::vector<Mlp> read_layer_experts(LayerReader& reader);

}  // namespace zubda
