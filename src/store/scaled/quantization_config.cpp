#include "store/scaled/quantization_config.h"

#include <algorithm>

#include "base/error.h"
#include "base/words.h"
#include "formats/run.h"

namespace zubda {
namespace {

using Method = QuantizationConfig::Method;
using Choices = std::initializer_list<std::string_view>;

constexpr std::string_view kOtherWay = "use another quantization of the model, or its original weights";

[[noreturn]] void refuse_scheme(const JsonField& field, std::string_view supported) {
  field.refuse(fmt::format("is {}, which is not supported ({}); {}",
                           quote(field.is<std::string>() ? field.string() : field.json().dump()), supported,
                           kOtherWay));
}

/// In lower case. If absent, it is the first choice.
std::string one_of(const JsonField& field, Choices choices) {
  std::string word = lower_case(field.string_or(*choices.begin()));
  if (std::ranges::count(choices, word) != 0) return word;
  std::string listed;
  for (const std::string_view choice : choices)
    listed += fmt::format("{}{}", listed.empty() ? "" : ", ", choice);
  refuse_scheme(field, "only " + listed);
}

void require_unset(const JsonField& scheme, Choices keys) {
  for (const std::string_view key : keys) {
    if (!scheme[key].is_unset()) scheme[key].refuse(fmt::format("is not supported; {}", kOtherWay));
  }
}

int64_t four_or_eight(const JsonField& bits) {
  if (const int64_t count = bits.integer(1, 64); count == 4 || count == 8) return count;
  refuse_scheme(bits, "only 4 or 8 bits");
}

void add_tile(QuantizationConfig& config, const JsonField& field, QuantizationConfig::Tile tile) {
  constexpr size_t kMostTiles = 16;
  if (std::ranges::count(config.tiles, tile) == 0) config.tiles.push_back(tile);
  if (config.tiles.size() > kMostTiles)
    refuse_scheme(field, fmt::format("at most {} sizes in a model", kMostTiles));
}

/// -1 stands for a whole row.
void add_group_size(QuantizationConfig& config, const JsonField& field, int64_t multiple,
                    int64_t fallback = -1) {
  const int64_t size = field.integer_or(fallback, -1, kMaxMatrixColumns);
  if (size == -1) return;
  if (size == 0 || size % multiple != 0) refuse_scheme(field, fmt::format("only multiples of {}", multiple));
  add_tile(config, field, {1, static_cast<size_t>(size)});
}

void add_block_size(QuantizationConfig& config, const JsonField& field, size_t multiple) {
  if (!field.present()) return;
  const std::vector<JsonField> sizes = field.items();
  if (sizes.size() != 2) field.refuse("must be [rows, columns]");
  const size_t columns = sizes[1].integer(1, kMaxMatrixColumns);
  if (columns % multiple != 0) refuse_scheme(field, fmt::format("only multiples of {} columns", multiple));
  add_tile(config, field, {static_cast<size_t>(sizes[0].integer(1, INT32_MAX)), columns});
}

QuantizationConfig read_fp8(const JsonField& scheme) {
  QuantizationConfig config = {Method::kFP8};
  one_of(scheme["fmt"], {"e4m3", "float8_e4m3fn"});
  add_block_size(config, scheme["weight_block_size"], kFP8BlockElements);
  return config;
}

QuantizationConfig read_gptq(const JsonField& scheme) {
  QuantizationConfig config = {Method::kGptq};
  const std::string version =
      one_of(scheme["checkpoint_format"].or_else(scheme["format"]), {"gptq", "gptq_v2"});
  config.zero_point_offset = version == "gptq" ? 1 : 0;
  one_of(scheme["pack_dtype"], {"int32", "torch.int32"});
  require_unset(scheme, {"is_marlin_format", "adapter", "rotation"});
  four_or_eight(scheme["bits"]);
  add_group_size(config, scheme["group_size"], 32, 128);
  config.symmetric = scheme["sym"].boolean_or(true);
  // Settings for the modules that match a pattern.
  const JsonField dynamic = scheme["dynamic"];
  if (dynamic.is_unset()) return config;
  for (const auto& [pattern, settings] : dynamic.object()) {
    if (pattern.starts_with("-:")) continue;
    const JsonField own = dynamic[pattern];
    if (own["bits"].present()) four_or_eight(own["bits"]);
    add_group_size(config, own["group_size"], 32);
    config.symmetric = own["sym"].boolean_or(true) && config.symmetric;
  }
  return config;
}

QuantizationConfig read_awq(const JsonField& scheme) {
  QuantizationConfig config = {Method::kAwq};
  for (const std::string_view key : {"version", "format", "checkpoint_format"}) one_of(scheme[key], {"gemm"});
  if (lower_case(scheme["backend"].string_or("")) == "llm-awq")
    refuse_scheme(scheme["backend"], "only AutoAWQ's layout");
  if (scheme["bits"].integer_or(4, 1, 64) != 4) refuse_scheme(scheme["bits"], "only 4 bits");
  add_group_size(config, scheme["group_size"], 32, 128);
  config.symmetric = false;
  return config;
}

/// Scales for an 8-bit cache only say how to round keys and values, and the cache is not rounded so.
void check_cache_scheme(const JsonField& cache) {
  if (cache.is<std::string>()) {
    one_of(cache, {"fp8", "int8", "none"});
  } else if (cache["num_bits"].integer_or(8, 1, 64) != 8) {
    refuse_scheme(cache["num_bits"], "only 8 bits");
  }
}

void read_weight_scheme(QuantizationConfig& config, const JsonField& weights) {
  const bool is_float = one_of(weights["type"], {"int", "float"}) == "float";
  const int64_t bits = weights["num_bits"].present() ? four_or_eight(weights["num_bits"]) : 8;
  one_of(weights["strategy"], {"tensor", "channel", "group", "block", "tensor_group"});
  if (weights["symmetric"].boolean_or(true)) {
    config.zero_points_optional = config.zero_points_optional || !is_float;
  } else {
    if (is_float) refuse_scheme(weights["symmetric"], "floats have no zero points");
    config.symmetric = false;
  }
  if (is_float && bits == 4) {
    if (const int64_t size = weights["group_size"].integer(-1, kMaxMatrixColumns); size != 16 && size != 32)
      refuse_scheme(weights["group_size"], "only 16 for NVFP4, or 32 for MXFP4");
    return;
  }
  add_group_size(config, weights["group_size"], is_float ? kFP8BlockElements : 32);
  add_block_size(config, weights["block_structure"], is_float ? kFP8BlockElements : 32);
}

QuantizationConfig read_compressed_tensors(const JsonField& scheme) {
  QuantizationConfig config = {Method::kCompressedTensors};
  const auto check_format = [](const JsonField& format) {
    one_of(format, {"pack-quantized", "float-quantized", "int-quantized", "naive-quantized",
                    "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mixed-precision"});
  };
  require_unset(scheme, {"transform_config"});
  // Pruned weights that are stored with their zeros need nothing.
  if (!scheme["sparsity_config"].is_unset()) one_of(scheme["sparsity_config"]["format"], {"dense"});
  if (!scheme["format"].present()) scheme["format"].refuse(fmt::format("is missing; {}", kOtherWay));
  check_format(scheme["format"]);
  check_cache_scheme(scheme["kv_cache_scheme"]);
  const JsonField groups = scheme["config_groups"];
  for (const auto& [name, settings] : groups.object()) {
    const JsonField group = groups[name];
    if (!group["weights"].present()) continue;
    check_format(group["format"]);
    read_weight_scheme(config, group["weights"]);
  }
  return config;
}

QuantizationConfig read_modelopt(const JsonField& scheme) {
  const auto check_algorithm = [](const JsonField& settings) {
    settings["quant_algo"].string();
    require_unset(settings, {"pre_quant_scale"});
    return one_of(settings["quant_algo"], {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "nvfp4",
                                           "w4a16_nvfp4", "mixed_precision"});
  };
  if (check_algorithm(scheme) == "mixed_precision") {
    const JsonField layers = scheme["quantized_layers"];
    for (const auto& [name, settings] : layers.object()) check_algorithm(layers[name]);
  }
  check_cache_scheme(scheme["kv_cache_scheme"].or_else(scheme["kv_cache_quant_algo"]));
  return {Method::kModelOpt, {}, {{kFP8BlockElements, kFP8BlockElements}}};
}

}  // namespace

std::optional<QuantizationConfig> QuantizationConfig::load(const ModelSource& source) {
  const JsonField& model = source.config();
  JsonField scheme = model["quantization_config"]
                         .or_else(model["text_config"]["quantization_config"])
                         .or_else(model["compression_config"]);
  std::string name = "modelopt";
  if (!scheme.present()) {
    // ModelOpt began with a file of its own.
    scheme = source.json("hf_quant_config.json")["quantization"];
    if (!scheme.present()) return std::nullopt;
  } else if (scheme["quant_method"].present()) {
    name = one_of(scheme["quant_method"], {"fp8", "gptq", "awq", "compressed-tensors", "modelopt", "mxfp4"});
  } else if (!scheme["quant_algo"].present()) {
    scheme["quant_method"].refuse(fmt::format("is missing; {}", kOtherWay));
  }
  QuantizationConfig config = name == "fp8"        ? read_fp8(scheme)
                              : name == "gptq"     ? read_gptq(scheme)
                              : name == "awq"      ? read_awq(scheme)
                              : name == "modelopt" ? read_modelopt(scheme)
                              : name == "mxfp4"    ? QuantizationConfig{Method::kMxfp4}
                                                   : read_compressed_tensors(scheme);
  config.name = std::move(name);
  return config;
}

}  // namespace zubda
