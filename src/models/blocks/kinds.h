#pragma once

#include <memory>

// The kinds of block. A family lists each layer's in LayerConfig::blocks.
namespace zubda {

class Block;
class LayerReader;

using BlockKind = std::unique_ptr<Block> (*)(LayerReader& reader);

std::unique_ptr<Block> attention_block(LayerReader& reader);
std::unique_ptr<Block> mlp_block(LayerReader& reader);
std::unique_ptr<Block> experts_block(LayerReader& reader);

}  // namespace zubda
