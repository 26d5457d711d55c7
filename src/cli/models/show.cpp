#include <fmt/ranges.h>

#include "api/generation_options.h"
#include "api/model_setup.h"
#include "cli/chat/answerer.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"
#include "cli/models/facts.h"
#include "encoders/graph/config.h"
#include "quantize/model_card.h"
#include "store/hub/preview.h"
#include "text/chat/tool_style.h"

namespace zubda::cli {
namespace {

class ShowCommand final : public Command {
 public:
  Help help() const override {
    return {"show", "Say what a model is and what it can do, without downloading its weights",
            "zubda show HuggingFaceTB/SmolLM2-360M-Instruct"};
  }

  void declare(Arguments& arguments) override {
    declare_model(arguments, setup_.model);
    arguments.flag("--template", shows_template_, "Print only its chat template");
    declare_json(arguments, json_);
  }

  void run() override {
    if (shows_template_ && json_) fail_usage("--template prints the template itself; leave out --json");
    setup_.needs_tokenizer = false;
    std::optional<hub::Preview> preview = hub::preview(setup_.model);
    if (preview) setup_.adopt(std::move(preview->source));
    const ModelSource& source = setup_.source();
    if (shows_template_) {
      const std::optional<ChatTemplate> chat_template = ChatTemplate::load(source);
      if (!chat_template) fail("{} has no chat template", source.name());
      return write_output(chat_template->sources().at("default"));
    }
    const StoredFacts facts(source);
    add("Name", "name", printable(setup_.model));
    add("Path", "path", preview ? Json() : printable(source.path().string()),
        preview ? "not downloaded" : "");
    add("Family", "family", facts.family);
    add("Format", "format", facts.format);
    add("Size", "size_bytes", facts.bytes, format_bytes(facts.bytes));
    setup_.is_encoder() ? add_abilities({encoders::Config::load(source).classifies ? "classify" : "embed"})
                        : add_language_facts();
    if (const std::string licence = licence_of(source); !licence.empty())
      add("Licence", "licence", printable(licence));
    json_ ? print_json(report_) : write_output(text_);
  }

 private:
  void add(std::string_view label, const char* key, const Json& value, std::string shown = "") {
    if (shown.empty())
      shown = value.get_if<std::string>() != nullptr ? *value.get_if<std::string>() : value.dump();
    text_ += fmt::format("{:<13}{}\n", label, shown);
    report_.emplace_back(key, value);
  }

  void add_abilities(const std::vector<std::string>& abilities) {
    add("Abilities", "abilities", Json::Array(abilities.begin(), abilities.end()),
        fmt::format("{}", fmt::join(abilities, ", ")));
  }

  void add_language_facts() {
    const ModelSource& source = setup_.source();
    const DecoderConfig& config = setup_.config();
    const uint64_t count =
        ModelInstance(setup_.runtime(), source.tensors(), config, {}).loader.weight_count();
    add("Parameters", "parameters", count, with_commas(count));
    add("Layers", "layers", config.layers.size());
    if (const Routing& routing = config.routing; routing.experts != 0)
      add("Experts", "experts", routing.experts,
          fmt::format("{}, of which a token uses {}", routing.experts, routing.experts_per_token));
    add("Context", "context", config.max_positions, counted(config.max_positions, "token"));
    const Tokenizer tokenizer = Tokenizer::load(source);
    std::vector<std::string> abilities = {"completion"};
    if (const std::optional<ChatTemplate> chat_template = ChatTemplate::load(source)) {
      abilities.emplace_back("chat");
      if (const ToolStyle style = ToolStyle::of(*chat_template); style.fault.empty() && style.shows_tools)
        abilities.emplace_back("tools");
      if (ThinkingStyle(*chat_template, tokenizer).may_think()) abilities.emplace_back("thinking");
    }
    // By its path, so that no projector is downloaded.
    api::ModelSetup local = setup_;
    local.model = source.path().string();
    if (local.sees()) abilities.emplace_back("pictures");
    add_abilities(abilities);
    AnswerSettings settings;
    settings.complete(setup_.modelfile);
    const SamplingOptions sampling =
        api::generation_options(settings.generation, GenerationDefaults::load(source, tokenizer)).sampling;
    add("Sampling", "sampling",
        Json::Object{
            {"temperature", sampling.temperature}, {"top_k", sampling.top_k}, {"top_p", sampling.top_p}},
        sampling.temperature == 0 ? "the likeliest token"
                                  : fmt::format("temperature {:g}, top-k {}, top-p {:g}",
                                                sampling.temperature, sampling.top_k, sampling.top_p));
    const Modelfile& modelfile = setup_.modelfile;
    if (!JsonField(modelfile.parameters, "").is_unset())
      add("Modelfile", "modelfile_parameters", modelfile.parameters, printable(modelfile.parameters.dump()));
    if (!modelfile.system.empty()) add("System", "system", modelfile.system, printable(modelfile.system));
  }

  api::ModelSetup setup_;
  bool shows_template_ = false;
  bool json_ = false;
  std::string text_;
  Json::Object report_;
};

}  // namespace

std::unique_ptr<Command> make_show_command() { return std::make_unique<ShowCommand>(); }

}  // namespace zubda::cli
