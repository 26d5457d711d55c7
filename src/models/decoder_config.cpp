#include "models/decoder_config.h"

#include "base/error.h"
#include "models/families/families.h"
#include "store/gguf/configs.h"

namespace zubda {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  DecoderConfig (*read)(const JsonField& config);
};

constexpr Family kFamilies[] = {
    {"deepseek_v3", "DeepseekV3ForCausalLM", read_deepseek_v3},
    {"gemma3", "Gemma3ForConditionalGeneration", read_gemma3},
    {"gemma3_text", "Gemma3ForCausalLM", read_gemma3_text},
    {"gpt2", "GPT2LMHeadModel", read_gpt2},
    {"granite", "GraniteForCausalLM", read_granite},
    {"granitemoe", "GraniteMoeForCausalLM", read_granite_moe},
    {"llama", "LlamaForCausalLM", read_llama},
    {"mistral", "MistralForCausalLM", read_mistral},
    {"mixtral", "MixtralForCausalLM", read_mixtral},
    {"olmoe", "OlmoeForCausalLM", read_olmoe},
    {"phi3", "Phi3ForCausalLM", read_phi3},
    {"qwen2", "Qwen2ForCausalLM", read_qwen2},
    {"qwen3", "Qwen3ForCausalLM", read_qwen3},
    {"qwen3_moe", "Qwen3MoeForCausalLM", read_qwen3_moe},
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
    if (architecture == family.architecture)
      type.refuse(fmt::format("is {}, but {} goes with {}; correct it", quote(type.string()), architecture,
                              quote(family.model_type)));
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", family.architecture);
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

DecoderConfig DecoderConfig::load(const ModelSource& source) {
  const JsonField& config = source.config();
  const Family& family = family_of(config);
  check_declared_type(config);
  for (const JsonField& text : {config, config["text_config"]}) {
    if (!text["is_causal"].boolean_or(true))
      text["is_causal"].refuse("is false, but only causal attention is implemented");
  }
  DecoderConfig model = family.read(config);
  model.quantization = QuantizationConfig::load(source);
  if (const JsonField layout = config[gguf::kLayoutKey]; layout.present())
    adopt_gguf_layout(config, layout, model);
  for (const Rope& rope : model.ropes)
    model.max_positions =
        std::max(model.max_positions, std::min<size_t>(rope.stretched_context(), kMaxPositions));
  return model;
}

}  // namespace zubda
