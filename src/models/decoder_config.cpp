#include "models/decoder_config.h"

#include "base/dtype.h"
#include "base/error.h"
#include "models/families/families.h"

namespace zubda {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  DecoderConfig (*read)(const JsonField& config);
};

constexpr Family kFamilies[] = {
    {"llama", "LlamaForCausalLM", read_llama},
};

const Family& family_of(const JsonField& config) {
  const JsonField type = config["model_type"];
  const JsonField architectures = config["architectures"];
  const bool named = architectures.present() && !architectures.array().empty();
  const std::string architecture = named ? architectures.items()[0].string() : "";
  std::string supported;
  for (const Family& family : kFamilies) {
    const bool type_fits = type.present() ? type.string() == family.model_type : named;
    if (type_fits && (!named || architecture == family.architecture)) return family;
    supported +=
        fmt::format("{}{} ({})", supported.empty() ? "" : ", ", family.architecture, family.model_type);
  }
  if (!named && !type.present())
    type.refuse("is missing, so the architecture is unknown; supported: " + supported);
  (named ? architectures : type)
      .refuse(fmt::format("names {} of type {}, which is not supported; supported: {}",
                          named ? quote(architecture) : "a model", quote(type.string_or("")), supported));
}

/// The tensors' own types decide how they are read; this only catches a config that promises another kind.
void check_declared_type(const JsonField& config) {
  const JsonField declared = config["dtype"].or_else(config["torch_dtype"]);
  const std::string name = declared.string_or("auto");
  for (const std::string_view known : {"auto", "bfloat16", "float16", "float32", "half", "float"}) {
    if (name == known || name == fmt::format("torch.{}", known)) return;
  }
  declared.refuse(fmt::format("is {}; weights must be bfloat16, float16 or float32", quote(name)));
}

}  // namespace

DecoderConfig DecoderConfig::load(const Path& folder) {
  const Path path = folder / "config.json";
  std::error_code ignored;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) {
    fail("{} has no config.json; give the model's whole folder", folder.string());
  }
  const Json json = Json::load(path);
  const JsonField config(json, path.string());
  const Family& family = family_of(config);
  if (const JsonField quantization = config["quantization_config"]; quantization.present()) {
    quantization.refuse("is not supported; use the model's original BF16, F16 or F32 weights");
  }
  check_declared_type(config);
  return family.read(config);
}

}  // namespace zubda
