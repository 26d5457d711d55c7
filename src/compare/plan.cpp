#include "compare/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "api/model_setup.h"
#include "base/error.h"
#include "base/json_field.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "base/words.h"
#include "compare/passage.h"
#include "compare/toml.h"
#include "encoders/graph/config.h"
#include "encoders/running/labels.h"
#include "meter/model_size.h"
#include "models/decoder_config.h"

namespace zubda::compare {
namespace {

constexpr Plan::Count kCounts[] = {
    {"rounds", &Plan::rounds, 1, 1000, "Each runs every contender once"},
    {"warmup", &Plan::warmup, 0, 1000, "Requests before each round's measured ones"},
    {"inferences", &Plan::inferences, 1, 10000, "Measured requests in each round"},
    {"prompt_tokens", &Plan::prompt_tokens, 1, 1 << 20, "In a request"},
    {"new_tokens", &Plan::new_tokens, 0, 1 << 20, "In its answer"},
    {"context", &Plan::context, 3, 1 << 20, "Tokens in a chunk of the text"},
    {"chunks", &Plan::chunks, 1, 1 << 20, "Chunks that quality is measured on"},
};

void allow_only(const JsonField& table, const std::vector<std::string>& keys) {
  for (const auto& [key, value] : table.object()) {
    if (std::ranges::count(keys, key) == 0)
      table[key].refuse(fmt::format("is not a setting here; the nearest are: {}",
                                    fmt::join(nearest_names(key, keys), ", ")));
  }
}

std::string word(const JsonField& field) {
  return field.is<int64_t>() || field.is<double>() ? field.json().dump() : field.string();
}

std::vector<std::string> words(const JsonField& field) {
  std::vector<std::string> found;
  for (const JsonField& item : field.one_or_many()) found.push_back(word(item));
  return found;
}

std::vector<size_t> numbers(const JsonField& field, int64_t highest) {
  std::vector<size_t> found;
  for (const JsonField& item : field.one_or_many()) found.push_back(item.integer(1, highest));
  return found;
}

std::optional<double> any_number(const JsonField& field) {
  if (!field.present()) return std::nullopt;
  if (!(std::abs(field.number()) < 1e300)) field.refuse("is not a finite number");
  return field.number();
}

/// A flag may not set again what the plan sets.
void check_flags(const JsonField& table) {
  constexpr std::pair<std::string_view, std::string_view> kKeys[] = {{"--weights", "weights"},
                                                                     {"--device", "devices"},
                                                                     {"--threads", "threads"},
                                                                     {"--reference", "reference"},
                                                                     {"--sequences", "batch_sizes"},
                                                                     {"--context", "context"},
                                                                     {"--chunks", "chunks"},
                                                                     {"--text", "text"},
                                                                     {"--data", "data"},
                                                                     {"--repeats", "inferences"},
                                                                     {"--warmup", "warmup"},
                                                                     {"--prompt-tokens", "prompt_tokens"},
                                                                     {"--new-tokens", "new_tokens"}};
  constexpr size_t kOnlyIfListed = 3;  // The first so many.
  for (const std::string& flag : words(table["flags"])) {
    for (size_t row = 0; row < std::size(kKeys); ++row) {
      const auto& [name, key] = kKeys[row];
      if (flag.substr(0, flag.find('=')) == name && (row >= kOnlyIfListed || table[key].present()))
        table["flags"].refuse(fmt::format("has {}, which the plan sets; give it only as {}", name, key));
    }
  }
}

ModelEntry model_entry(const JsonField& table, const Path& folder) {
  allow_only(table, {"path", "name", "reference", "weights", "devices", "threads", "batch_sizes", "flags"});
  check_flags(table);
  const auto located = [&](const std::string& model) {
    std::error_code missing;
    return !model.empty() && exists(folder / model, missing) ? (folder / model).string() : model;
  };
  return {located(table["path"].string()),
          table["name"].string_or(table["path"].string()),
          located(table["reference"].string_or("")),
          words(table["weights"]),
          words(table["devices"]),
          numbers(table["threads"], kMaxThreads),
          numbers(table["batch_sizes"], 4096),
          words(table["flags"])};
}

Contender outside_command(const JsonField& table, const std::string& file) {
  allow_only(table,
             {"name", "group", "run", "inferences", "parameters", "precision", "size", "quality", "gpus"});
  Contender contender = {table["name"].string(), table["group"].string_or(table["name"].string())};
  const JsonField run = table["run"];
  contender.command = run.is<Json::Array>() ? words(run) : std::vector<std::string>{"sh", "-c", run.string()};
  if (contender.command.empty()) run.refuse("is empty; give the command's words");
  contender.inferences = table["inferences"].integer_or(1, 1, INT64_MAX);
  const auto named = [&](std::string_view key) {
    return fmt::format("{}: {} of {}", file, key, quote(contender.name));
  };
  if (table["parameters"].present() || table["precision"].present()) {
    contender.size = {meter::parse_parameters(named("parameters"), word(table["parameters"])),
                      meter::parse_precision(named("precision"), word(table["precision"]))};
  }
  if (table["size"].present()) contender.bytes = parse_bytes(named("size"), word(table["size"]));
  contender.uses_gpus = table["gpus"].boolean_or(true);
  contender.quality = any_number(table["quality"]);
  return contender;
}

/// A contender for each value and each of `bases`.
template <typename Value>
void vary(std::vector<Contender>& bases, const std::vector<Value>& values, const auto& apply) {
  if (values.empty()) return;
  if (bases.size() * values.size() > kMaxContenders)
    fail("there are more than {} contenders; compare fewer at once", kMaxContenders);
  for (const Contender& base : std::exchange(bases, {})) {
    for (const Value& value : values) {
      Contender& made = bases.emplace_back(base);
      const std::string label = apply(made, value);
      made.name += ", " + label;
    }
  }
}

}  // namespace

std::span<const Plan::Count> Plan::counts() { return kCounts; }

void Plan::add(Contender contender) {
  if (contenders.size() == kMaxContenders)
    fail("there are more than {} contenders; compare fewer at once", kMaxContenders);
  if (std::ranges::count(contenders, contender.name, &Contender::name) != 0)
    fail("two contenders are called {}; give each its own name, or list it once", quote(contender.name));
  contenders.push_back(std::move(contender));
}

std::string Plan::kind_of(Contender& contender) {
  const std::unique_ptr<const ModelSource> source = open_source(contender.model);
  contender.is_encoder = encoders::Config::describes(*source);
  if (!contender.is_encoder) {
    DecoderConfig::load(*source);  // A model that cannot run is refused before any has.
    TokenMeanings own(*source);
    const size_t place =
        std::ranges::find_if(vocabularies_,
                             [&](const TokenMeanings& other) { return own.difference_from(other).empty(); }) -
        vocabularies_.begin();
    if (place == vocabularies_.size()) vocabularies_.push_back(std::move(own));
    return fmt::format("vocabulary {}", place);
  }
  const encoders::Config config = encoders::Config::load(*source);
  contender.takes_images = config.image.has_value();
  // Two models' vectors have nothing in common, unless one was made from the other.
  if (!config.classifies || !config.exclusive) return config.json.json().dump();
  std::multiset<std::string> labels;  // `eval` matches them by name.
  for (const std::string& label : config.labels) labels.insert(encoders::label_key(label));
  return Json(Json::Array{contender.takes_images, Json::Array(labels.begin(), labels.end())}).dump();
}

void Plan::settle() {
  const auto any = [&](auto wanted) { return std::ranges::any_of(contenders, wanted); };
  const bool commands = any([](const Contender& one) { return !one.is_ours(); });
  const bool has_encoders = any([](const Contender& one) { return one.is_encoder; });
  const bool languages = any([](const Contender& one) { return one.is_ours() && !one.is_encoder; });
  const auto needs = [](bool is_given, std::string_view name, bool is_used, std::string_view what) {
    if (is_given && !is_used)
      fail_usage("the setting {} is for {}, and none is compared; leave it out", name, what);
  };
  constexpr std::string_view kLanguages = "language models";
  needs(text.has_value(), "text", languages, kLanguages);
  needs(max_kld.has_value(), "max_kld", languages, kLanguages);
  for (const std::string_view name : {"context", "chunks", "new_tokens"})
    needs(given.contains(name), name, languages, kLanguages);
  needs(data.has_value(), "data", has_encoders, "classifiers and text encoders");
  needs(max_drop.has_value(), "max_drop", languages || has_encoders, "models");
  needs(min_quality.has_value(), "min_quality", commands, "outside commands");
  if (has_encoders && !data)
    fail_usage("give --data, with examples to measure a classifier's or a text encoder's quality on");
  if (text) return;
  if (!given.contains("context")) context = kPassageContext;
  if (!given.contains("chunks"))
    chunks = std::clamp<size_t>(kPassageChunks * kPassageContext / context, 1, kPassageChunks);
}

void Plan::add(const ModelEntry& entry) {
  const auto find = [](const std::string& model) {
    return absolute(api::open_runnable(model, api::ModelKind::kAny)->path()).string();
  };
  Contender base = {entry.name.empty() ? entry.model : entry.name, "", find(entry.model)};
  names_.emplace(base.model, base.name);
  const std::string kind = kind_of(base);
  base.reference =
      entry.reference.empty() ? references_.emplace(kind, base.model).first->second : find(entry.reference);
  base.group = names_.emplace(base.reference, entry.reference).first->second;
  base.flags = entry.flags;

  std::vector<Contender> made = {base};
  const auto as_flag = [](const char* flag) {
    return [flag](Contender& contender, const std::string& value) {
      contender.flags.insert(contender.flags.end(), {flag, value});
      return value;
    };
  };
  vary(made, entry.weights, as_flag("--weights"));
  vary(made, entry.devices, as_flag("--device"));
  vary(made, entry.threads,
       [](Contender& contender, size_t count) { return counted(contender.threads = count, "thread"); });
  vary(made, entry.batch_sizes, [](Contender& contender, size_t count) {
    return fmt::format("batch {}", contender.batch_size = count);
  });
  for (Contender& contender : made) add(std::move(contender));
}

Plan Plan::load(const Path& file) {
  const Json json = load_toml(file);
  const JsonField root(json, file.string());
  Plan plan;
  plan.folder = absolute(file).parent_path();
  std::vector<std::string> keys = {"model", "command", "text", "data", "max_kld", "max_drop", "min_quality"};
  for (const Count& count : kCounts) keys.emplace_back(count.name);
  allow_only(root, keys);
  for (const auto& [name, member, lowest, highest, help] : kCounts) {
    if (!root[name].present()) continue;
    plan.given.insert(name);
    plan.*member = root[name].integer(static_cast<int64_t>(lowest), static_cast<int64_t>(highest));
  }
  if (root["text"].present()) plan.text = plan.folder / root["text"].string();
  if (root["data"].present()) plan.data = plan.folder / root["data"].string();
  plan.max_kld = any_number(root["max_kld"]);
  if (root["max_drop"].present())
    plan.max_drop = parse_percent(file.string() + ": max_drop", word(root["max_drop"]));
  plan.min_quality = any_number(root["min_quality"]);

  // All of the file is checked before any download.
  std::vector<ModelEntry> models;
  std::vector<Contender> commands;
  for (const JsonField& table : root["model"].one_or_many())
    models.push_back(model_entry(table, plan.folder));
  for (const JsonField& table : root["command"].one_or_many())
    commands.push_back(outside_command(table, file.string()));
  if (models.empty() && commands.empty())
    fail("{} has nothing to compare; add a [[model]] or a [[command]]", file.string());
  for (const ModelEntry& entry : models) plan.add(entry);
  for (Contender& command : commands) plan.add(std::move(command));
  return plan;
}

}  // namespace zubda::compare
