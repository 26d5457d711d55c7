#include <algorithm>

#include "base/error.h"
#include "encoders/graph/config.h"
#include "store/support_files.h"

// What sentence-transformers saves beside a model. Each setting that would change a result is read or
// refused.
namespace zubda::encoders {
namespace {

void require_word(const JsonField& field, std::string_view word) {
  if (field.string_or(word) != word)
    field.refuse(fmt::format("is {}, but only {} is supported for this model", quote(field.string()), word));
}

void limit_tokens(const JsonField& limit, Config& model) {
  if (!limit.present()) return;
  if (limit.number() < 3) limit.refuse("leaves no room for text; raise it");
  model.most_tokens = static_cast<size_t>(std::min<double>(limit.number(), kMaxTokens));
}

JsonField transformer_settings(const ModelSource& source) {
  for (const char* file : {"sentence_bert_config.json", "sentence_roberta_config.json"}) {
    if (source.has(file)) return source.json(file);
  }
  return source.json("sentence_distilbert_config.json");
}

void read_transformer(const JsonField& settings, Config& model) {
  limit_tokens(settings["max_seq_length"], model);
  model.lower_case = settings["do_lower_case"].boolean_or(false);
  require_word(settings["transformer_task"],
               model.classifies ? "sequence-classification" : "feature-extraction");
  require_word(settings["module_output_name"], model.classifies ? "scores" : "token_embeddings");
  const JsonField modalities = settings["modality_config"];
  require_word(modalities["text"]["method"], "forward");
  require_word(modalities["text"]["method_output_name"], model.classifies ? "logits" : "last_hidden_state");
  for (const JsonField& field : {modalities["message"], settings["tokenizer_name_or_path"]}) {
    if (field.present()) field.refuse("is not supported, and would change the result");
  }
  // These override the model's and the tokenizer's own files.
  for (const char* key : {"model_args", "model_kwargs", "config_args", "config_kwargs", "tokenizer_args",
                          "processor_kwargs", "processing_kwargs"}) {
    for (const Json::Member& member : settings[key].present() ? settings[key].object() : Json::Object()) {
      if (member.first != "trust_remote_code")
        settings[key][member.first].refuse(
            "is not supported; set it in the model's or the tokenizer's config");
    }
  }
}

/// A cross-encoder's.
void read_score_activation(const JsonField& field, Config& model) {
  if (!field.present() || !model.classifies) return;
  const std::string& name = field.string();
  if (!name.starts_with("torch.") || (!name.ends_with(".Identity") && !name.ends_with(".Sigmoid")))
    field.refuse(fmt::format("is {}; supported: PyTorch's Identity and Sigmoid", quote(name)));
  model.cross_encoder_scoring = name.ends_with(".Sigmoid") ? Scoring::kSigmoid : Scoring::kNone;
}

void read_encoding(const JsonField& settings, Config& model) {
  require_word(settings["model_type"], model.classifies ? "CrossEncoder" : "SentenceTransformer");
  if (const JsonField name = settings["default_prompt_name"]; name.present()) {
    const JsonField prompt = settings["prompts"][name.string()];
    if (!prompt.present() && !prompt.is_null())
      name.refuse(fmt::format("is {}, which is not one of the prompts", quote(name.string())));
    model.prompt = prompt.string_or("");
  }
  if (!model.classifies)
    model.truncate_dim = settings["truncate_dim"].integer_or(kMaxChannels, 1, kMaxChannels);
  read_score_activation(settings["activation_fn"]
                            .or_else(model.json["sentence_transformers"]["activation_fn"])
                            .or_else(model.json["sbert_ce_default_activation_function"]),
                        model);
}

void read_pooling(const ModelSource& source, Config& model) {
  if (!source.has(kPoolingConfig))
    fail("{} is missing; copy it there from the model's repository", source.name_of(kPoolingConfig));
  const JsonField settings = source.json(kPoolingConfig);
  std::string modes;
  const auto add = [&](std::string_view mode) {
    modes += fmt::format("{}{}", modes.empty() ? "" : " and ", mode);
  };
  if (const JsonField named = settings["pooling_mode"]; named.present()) {
    for (const JsonField& mode : named.one_or_many()) add(mode.string());
  } else {
    for (const auto& [key, value] : settings.object()) {
      if (key.starts_with("pooling_mode_") && settings[key].boolean_or(false)) add(key.substr(13));
    }
  }
  if (modes == "cls" || modes == "cls_token") {
    model.pooling = Op::kFirst;
  } else if (modes == "max" || modes == "max_tokens") {
    model.pooling = Op::kMax;
  } else if (modes == "lasttoken") {
    model.pooling = Op::kLast;
  } else if (!modes.empty() && modes != "mean" && modes != "mean_tokens") {
    settings["pooling_mode"].refuse(
        fmt::format("is {}; supported: one of mean, cls, max and lasttoken", quote(modes)));
  }
  if (!model.prompt.empty() && !settings["include_prompt"].boolean_or(true))
    settings["include_prompt"].refuse("is false, which is not supported together with a default_prompt_name");
}

void read_modules(const ModelSource& source, const JsonField& modules, Config& model) {
  size_t place = 0;
  for (const JsonField& module : modules.items()) {
    const std::string& type = module["type"].string();
    const auto is = [&](std::string_view kind) {
      return type.starts_with("sentence_transformers.") && type.ends_with(kind);
    };
    if (is(".Dropout")) continue;
    if (place > 0 && model.classifies)
      module["type"].refuse(
          fmt::format("is {}, but config.json's architectures names a classifier; remove whichever is wrong",
                      quote(type)));
    if (!is(place == 0 ? ".Transformer" : place == 1 ? ".Pooling" : ".Normalize"))
      module["type"].refuse(
          fmt::format("is {}; supported: a Transformer, then Pooling, then Normalize", quote(type)));
    if (place == 0 && !module["path"].string_or("").empty())
      module["path"].refuse("must be empty: the Transformer's files must lie beside modules.json");
    if (place == 1) {
      require_word(module["path"], kPoolingFolder);
      read_pooling(source, model);
    }
    if (place++ < 2) continue;
    model.unit_length = true;
    const JsonField normalizing = source.json(Path(module["path"].string_or("")) / "config.json");
    for (const char* key : {"module_input_name", "module_output_name"})
      require_word(normalizing[key], "sentence_embedding");
  }
  if (place < 2 && !model.classifies)
    modules.refuse("has no Pooling, so the model gives no vector for a text");
}

}  // namespace

bool read_text_settings(const ModelSource& source, Config& model) {
  if (!model.classifies) model.pooling = Op::kMean;
  const JsonField tokenizer = source.json("tokenizer_config.json");
  limit_tokens(tokenizer["model_max_length"].or_else(tokenizer["max_len"]), model);
  read_encoding(source.json("config_sentence_transformers.json"), model);
  const JsonField modules = source.json("modules.json");
  if (modules.present()) read_modules(source, modules, model);
  read_transformer(transformer_settings(source), model);
  const JsonField exported = model.json["text_preprocessing"];
  model.prompt = exported["prompt"].string_or(model.prompt);
  model.lower_case = exported["do_lower_case"].boolean_or(model.lower_case);
  limit_tokens(exported["max_seq_length"], model);
  return modules.present() && !model.classifies;
}

}  // namespace zubda::encoders
