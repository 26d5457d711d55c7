#include "store/adapter_file.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/file_names.h"
#include "base/float16.h"
#include "base/json_field.h"
#include "base/text_file.h"
#include "base/words.h"
#include "formats/format.h"
#include "store/gguf/header.h"
#include "store/support_files.h"

namespace zubda {
namespace {

constexpr std::string_view kMergeAdvice = "which is not plain LoRA; merge the adapter into its model first";

/// Takes one of the `endings` off.
bool cut_ending(std::string& name, std::initializer_list<std::string_view> endings) {
  const auto* found =
      std::ranges::find_if(endings, [&](std::string_view end) { return name.ends_with(end); });
  if (found != endings.end()) name.resize(name.size() - found->size());
  return found != endings.end();
}

std::vector<LoraPair> pair_up(std::span<const TensorInfo> tensors, const std::string& file) {
  std::map<std::string, LoraPair> by_name;
  for (const TensorInfo& tensor : tensors) {
    std::string name = tensor.name;
    const bool is_a = cut_ending(name, {".lora_A.weight", ".lora_A.default.weight", ".weight.lora_a"});
    if (!is_a && !cut_ending(name, {".lora_B.weight", ".lora_B.default.weight", ".weight.lora_b"})) {
      if (name.ends_with("lm_head.base_layer.weight")) continue;  // PEFT saves the frozen head too.
      fail("{} has the tensor {}, {}", file, quote(name), kMergeAdvice);
    }
    (is_a ? by_name[name].a : by_name[name].b) = tensor;
  }
  std::vector<LoraPair> pairs;
  for (auto& [name, pair] : by_name) {
    const std::vector<uint64_t>& a = pair.a.shape;
    const std::vector<uint64_t>& b = pair.b.shape;
    if (a.size() != b.size() || a.size() < 2 || a.size() > 3 || a[a.size() - 2] != b.back() ||
        (a.size() == 3 && a[0] != b[0]) || pair.a.elements() == 0 || pair.b.elements() == 0)
      fail(
          "{}: the two tensors for {} have the shapes {} and {}, which do not multiply; save the adapter "
          "again",
          file, quote(name), format_shape(a), format_shape(b));
    if (b.back() > kMaxLoraRank)
      fail("{}: {} has the rank {}, beyond the limit of {}; merge the adapter into its model first", file,
           quote(name), b.back(), kMaxLoraRank);
    for (const TensorInfo* tensor : {&pair.a, &pair.b}) {
      if (plain_format(tensor->dtype) == nullptr)
        fail("{}: tensor {} is {}; save the adapter as F32, F16 or BF16", file, quote(tensor->name),
             dtype_name(tensor->dtype));
    }
    pairs.push_back({name, pair.a, pair.b, a.size() == 3 ? a[0] : 1, b[b.size() - 2], b.back(), a.back()});
  }
  if (pairs.empty()) fail("{} holds no LoRA tensors; save the adapter again", file);
  return pairs;
}

void refuse_other_methods(const JsonField& config) {
  if (const JsonField type = config["peft_type"]; lower_case(type.string_or("LORA")) != "lora")
    type.refuse(fmt::format("is {}, {}", quote(type.string()), kMergeAdvice));
  for (const char* key : {"use_dora", "use_qalora", "lora_bias", "modules_to_save", "layer_replication",
                          "target_parameters", "trainable_token_indices", "alora_invocation_tokens"}) {
    if (!config[key].is_unset()) config[key].refuse(fmt::format("is set, {}", kMergeAdvice));
  }
  // These change the model's own weights as the adapter is made.
  const JsonField start = config["init_lora_weights"];
  for (const std::string_view method : {"pissa", "olora", "corda", "loftq", "lora_ga"}) {
    if (start.is<std::string>() && start.string().starts_with(method))
      start.refuse(fmt::format("is {}, {}", quote(start.string()), kMergeAdvice));
  }
}

/// The first key of alpha_pattern that ends the module's name decides.
double alpha_of(const JsonField& config, const std::string& module) {
  const JsonField patterns = config["alpha_pattern"];
  for (size_t index = 0; patterns.present() && index < patterns.object().size(); ++index) {
    const std::string& pattern = patterns.object()[index].first;
    if (pattern.find_first_of("*+?[](){}|") != std::string::npos)
      patterns.refuse(fmt::format("has the expression {}; list the modules by name", quote(pattern)));
    std::string end = pattern;
    std::erase_if(end, [](char letter) { return letter == '\\' || letter == '^' || letter == '$'; });
    if (module == end || (!pattern.starts_with('^') && module.ends_with('.' + end)))
      return patterns[pattern].number();
  }
  return config["lora_alpha"].number_or(8);
}

/// "llama318b" for "unsloth/Llama-3.1-8B-bnb-4bit". Empty unless it is a hub name.
std::string stem_of(const std::string& model) {
  std::error_code ignored;
  if (std::ranges::count(model, '/') != 1 || model.find_first_of("./") == 0 ||
      std::filesystem::exists(model, ignored))
    return "";
  std::string stem = lower_case(model.substr(model.find('/') + 1));
  for (const char* form :
       {":", "@", "-gguf", "-unsloth", "-bnb", "-awq", "-gptq", "-fp8", "-nvfp4", "-bf16", "-qat"})
    stem.resize(std::min(stem.size(), stem.find(form)));
  std::erase_if(stem, [](char letter) { return letter == '-' || letter == '_' || letter == '.'; });
  return stem;
}

}  // namespace

AdapterFile::AdapterFile(const Path& weights)
    : file_(File::open(weights)), stamp_(stamp_of(file_.descriptor())) {}

void AdapterFile::check_base(const std::string& model) const {
  const std::string own = stem_of(base);
  const std::string given = stem_of(model);
  if (own.find(given) == std::string::npos && given.find(own) == std::string::npos)
    fail("the adapter {} was made for {}, not {}; run that, or correct base_model_name_or_path in its {}",
         name, quote(base), printable(model), kAdapterConfig);
}

std::shared_ptr<const AdapterFile> AdapterFile::open(const Path& path, const std::string& name) {
  const bool is_gguf = gguf::is_gguf_file(path);
  const bool is_folder = is_directory(path);
  const Path folder = is_folder ? path : path.parent_path();
  const Path weights = is_folder || path.filename() == kAdapterConfig ? folder / kAdapterWeights : path;
  if (!is_gguf && !exists(folder / kAdapterConfig))
    fail("--lora {} is not a GGUF file, and has no {}; give the folder that PEFT saved", printable(name),
         kAdapterConfig);
  if (!exists(weights))
    fail("--lora {} has no {}; save it with safe_serialization=True", printable(name), kAdapterWeights);
  auto adapter = std::make_shared<AdapterFile>(weights);
  adapter->name = printable(name);
  is_gguf ? adapter->read_gguf() : adapter->read_peft(folder / kAdapterConfig);
  adapter->version_ = version_of(canonical(weights));
  for (const LoraPair& pair : adapter->pairs) adapter->version_ += fmt::format(" {}", pair.scale);
  return adapter;
}

void AdapterFile::read_peft(const Path& config_file) {
  const std::string shown = printable(config_file.string());
  const JsonField config = JsonField::owning(
      Json::parse(decode_text(read_file(config_file, kMaxJsonFileBytes), shown), shown), shown);
  refuse_other_methods(config);
  base = config["base_model_name_or_path"].string_or("");
  const JsonField targets = config["target_modules"];
  covers_all_layers = targets.is<Json::Array>() && !config["layers_to_transform"].present() &&
                      config["exclude_modules"].is_unset() &&
                      std::ranges::all_of(targets.items(), [](const JsonField& target) {
                        return target.string().find_first_of("0123456789") == std::string::npos;
                      });
  pairs = pair_up(SafetensorsFile::open(file_.path()).tensors(), name);
  for (LoraPair& pair : pairs) {
    constexpr std::string_view kWrapper = "base_model.model.";
    if (pair.name.starts_with(kWrapper)) pair.name.erase(0, kWrapper.size());
    const auto rank = static_cast<double>(pair.rank);
    pair.scale = static_cast<float>(alpha_of(config, pair.name) /
                                    (config["use_rslora"].boolean_or(false) ? std::sqrt(rank) : rank));
  }
}

void AdapterFile::read_gguf() {
  const gguf::Header header([&](uint64_t offset, std::span<std::byte> out) { file_.read_at(offset, out); },
                            file_.size(), name);
  if (!header["adapter.type"].present() || header["adapter.type"].string() != "lora")
    fail("--lora {} is a GGUF file, but not a LoRA adapter; give a whole model as MODEL", name);
  if (const gguf::Field invocation = header["adapter.alora.invocation_tokens"]; invocation.present())
    invocation.refuse(fmt::format("is set, {}", kMergeAdvice));
  architecture = header["general.architecture"].string();
  if (const gguf::Field named = header["general.base_model.0.name"]; named.present()) base = named.string();
  const gguf::Field alpha = header["adapter.lora.alpha"];
  pairs = pair_up(header.tensors, name);
  for (LoraPair& pair : pairs) {
    if (pair.name == "token_embd") fail("{} adapts the embedding, {}", name, kMergeAdvice);
    if (alpha.present() && alpha.number() != 0)
      pair.scale = static_cast<float>(alpha.number() / static_cast<double>(pair.rank));
  }
}

std::vector<float> AdapterFile::read(const TensorInfo& tensor, size_t count, size_t index) const {
  std::vector<std::byte> bytes(tensor.bytes / count);
  file_.read_at(tensor.offset + index * bytes.size(), bytes);
  if (stamp_of(file_.descriptor()) != stamp_) fail("{} has changed since it was opened; start again", name);
  std::vector<float> values(tensor.elements() / count);
  dequantize(tensor.dtype, bytes.data(), values.size(), values.data());
  if (!all_finite(values))
    fail("{}: tensor {} holds NaN or an infinity; check the adapter's download or training", name,
         quote(tensor.name));
  return values;
}

}  // namespace zubda
