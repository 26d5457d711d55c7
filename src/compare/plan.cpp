#include "compare/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json_field.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "base/words.h"
#include "compare/toml.h"
#include "engine/runnable.h"
#include "meter/model_size.h"
#include "models/decoder_config.h"
#include "models/net/config.h"
#include "store/weight_files.h"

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

/// One value stands for a list of it.
std::vector<JsonField> each(const JsonField& field) {
  if (field.is<Json::Array>()) return field.items();
  return field.present() ? std::vector{field} : std::vector<JsonField>();
}

std::string word(const JsonField& field) {
  return field.is<int64_t>() || field.is<double>() ? field.json().dump() : field.string();
}

std::vector<std::string> words(const JsonField& field) {
  std::vector<std::string> found;
  for (const JsonField& item : each(field)) found.push_back(word(item));
  return found;
}

std::vector<size_t> numbers(const JsonField& field, int64_t highest) {
  std::vector<size_t> found;
  for (const JsonField& item : each(field)) found.push_back(item.integer(1, highest));
  return found;
}

std::optional<double> any_number(const JsonField& field) {
  if (!field.present()) return std::nullopt;
  if (!(std::abs(field.number()) < 1e300)) field.refuse("is not a finite number");
  return field.number();
}

ModelEntry model_entry(const JsonField& table, const Path& folder) {
  allow_only(table, {"path", "name", "reference", "weights", "devices", "threads", "batch_sizes", "flags"});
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

std::string read_kind(Contender& contender) {
  const Path folder = model_folder(contender.model);
  contender.is_net = net::Config::describes(folder);
  if (!contender.is_net) return std::to_string(DecoderConfig::load(folder).vocabulary);
  const net::Config config = net::Config::load(folder);
  contender.takes_images = config.image.has_value();
  // Two models' vectors have nothing in common, unless one was made from the other.
  return config.classifies && config.exclusive
             ? fmt::format("{} labels, {}", config.labels.size(), contender.takes_images)
             : config.json.dump();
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

void Plan::add(const ModelEntry& entry) {
  const auto find = [](const std::string& model) {
    return absolute(resolve_runnable(model, ModelKind::kAny)).string();
  };
  Contender base = {entry.name.empty() ? entry.model : entry.name, "", find(entry.model)};
  names_.emplace(base.model, base.name);
  const std::string kind = read_kind(base);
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
    if (root[name].present())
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
  for (const JsonField& table : each(root["model"])) models.push_back(model_entry(table, plan.folder));
  for (const JsonField& table : each(root["command"]))
    commands.push_back(outside_command(table, file.string()));
  if (models.empty() && commands.empty())
    fail("{} has nothing to compare; add a [[model]] or a [[command]]", file.string());
  for (const ModelEntry& entry : models) plan.add(entry);
  for (Contender& command : commands) plan.add(std::move(command));
  return plan;
}

}  // namespace zubda::compare
