#include "quantize/gguf/folding.h"

namespace zubda::gguf {

Folding::Folding(const DecoderConfig& config, const Layout& layout, Inventory& inventory) {
  const auto name_of = [&](size_t matrix) -> std::string_view {
    return layout.tensors[layout.matrices[matrix].tensor].name;
  };
  const bool shares_caches =
      std::ranges::any_of(config.layers, [](const LayerConfig& layer) { return layer.kv_from.has_value(); });
  for (size_t index = 0; index < inventory.sites.size(); ++index) {
    InputSite& site = inventory.sites[index];
    InputBasis& basis = site.basis = {.is_rotated = false, .is_scaled = false};
    const Reordering& columns = layout.matrices[site.matrices[0]].columns;
    while (columns.inner != 1 && basis.order.size() < site.columns)
      basis.order.push_back(columns.of(basis.order.size(), true));
    const auto is = [&](size_t matrix, std::string_view part) {
      return name_of(matrix) == fmt::format("blk.{}.{}.weight", site.layer, part);
    };
    const auto into_norm = [&](const std::string& norm) {
      for (const char* ending : {".weight", ".bias"}) {
        const std::optional<size_t> tensor = layout.find(norm + ending);
        if (tensor && layout.vectors.contains(*tensor))
          basis.is_scaled = vectors.emplace(*tensor, index).second;
      }
    };
    const size_t first = site.matrices[0];
    if (site.kind == InputSite::Kind::kHead && name_of(first) == "output.weight") into_norm("output_norm");
    if (site.layer == config.layers.size() || config.streams != 0) continue;

    // A norm can take them if this site alone reads it.
    const LayerConfig& layer = config.layers[site.layer];
    const bool is_plain_attention =
        layer.has(attention_block) && !config.latent && config.indexer.groups == 0;
    const bool mixes = is(first, "ssm_in") && layer.has(mamba_block);
    if ((is_plain_attention && (is(first, "attn_q") || is(first, "attn_qkv"))) || mixes ||
        is(first, "shortconv.in_proj"))
      into_norm(fmt::format("blk.{}.attn_norm", site.layer));
    if (layer.has(mlp_block) && (is(first, "ffn_gate") || is(first, "ffn_up"))) {
      const std::string usual = fmt::format("blk.{}.ffn_norm", site.layer);
      const char* other = layer.blocks.size() == 1 ? "attn_norm" : "post_attention_norm";
      into_norm(layout.find(usual + ".weight") ? usual : fmt::format("blk.{}.{}", site.layer, other));
    }

    // The site before makes these inputs, which are linear in the rows of its last matrix.
    if (index == 0) continue;
    const size_t maker = inventory.sites[index - 1].matrices.back();
    const std::string_view made = name_of(maker);
    if (layout.find(fmt::format("{}bias", made.substr(0, made.rfind("weight"))))) continue;
    const bool takes_values =
        is(first, "attn_output") && is_plain_attention && !config.normalizes_values && !shares_caches;
    if (takes_values) {
      basis.head_width = config.head_dim;
      basis.sharing = config.query_heads / config.kv_heads;
    }
    if (takes_values || inventory.matrices[maker].follows)
      basis.is_scaled = rows.emplace(maker, index).second;
  }
}

}  // namespace zubda::gguf
