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
/// Chooses the positions that its layer's attention sees, and that of later layers which have no indexer.
std::unique_ptr<Block> indexer_block(LayerReader& reader);

std::unique_ptr<Block> delta_net_block(LayerReader& reader);
std::unique_ptr<Block> mamba_block(LayerReader& reader);
std::unique_ptr<Block> short_convolution_block(LayerReader& reader);

// Gemma 4's. The first stands before all others, and makes the inputs of the second in every layer.
std::unique_ptr<Block> layer_table_block(LayerReader& reader);
std::unique_ptr<Block> layer_input_block(LayerReader& reader);
std::unique_ptr<Block> layer_scale_block(LayerReader& reader);

// Qwen4's. A mix stands before each usual block, and a share after it.
std::unique_ptr<Block> attention_mix_block(LayerReader& reader);
std::unique_ptr<Block> mlp_mix_block(LayerReader& reader);
std::unique_ptr<Block> final_mix_block(LayerReader& reader);
std::unique_ptr<Block> share_block(LayerReader& reader);
std::unique_ptr<Block> ngram_block(LayerReader& reader);

}  // namespace zubda
