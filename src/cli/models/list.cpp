#include <fmt/chrono.h>

#include "api/model_setup.h"
#include "base/progress.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"
#include "cli/models/facts.h"
#include "encoders/graph/config.h"
#include "store/hub/cache.h"
#include "store/removal.h"

namespace zubda::cli {
namespace {

const Names<LocalModel::Store> kStoreNames = {{LocalModel::Store::kHub, "Hugging Face"},
                                              {LocalModel::Store::kPacked, "Zubda"},
                                              {LocalModel::Store::kOllama, "Ollama"},
                                              {LocalModel::Store::kLmStudio, "LM Studio"}};

struct ListedModel {
  LocalModel model;
  std::time_t used = last_use(model.path);
  uint64_t bytes = 0;
  std::string format = {};
  std::string family = {};
  std::string fits = "cannot run";
  std::string problem = {};
};

std::string how_long_ago(std::time_t time) {
  const int64_t seconds = std::time(nullptr) - time;
  for (const auto& [unit, name] : {std::pair(86400, "day"), {3600, "hour"}, {60, "minute"}}) {
    if (seconds >= unit) return counted(seconds / unit, name) + " ago";
  }
  return "just now";
}

std::string table_of(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t column = 0; column + 1 < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size() + 2);
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      text += fmt::format("{:<{}}", row[column], widths[column]);
    text += '\n';
  }
  return text;
}

class ListCommand final : public Command {
 public:
  Help help() const override {
    return {"list", "List the models on this machine, with Ollama's and LM Studio's", "zubda list --ram 8G"};
  }

  void declare(Arguments& arguments) override {
    arguments.size("--ram", setup_.limits.ram,
                   "The memory that they should fit in. Default: nearly all that is available");
    declare_json(arguments, json_);
  }

  void run() override {
    setup_.runtime();
    std::vector<ListedModel> all;
    for (LocalModel& model : find_local_models()) examine(all.emplace_back(ListedModel{std::move(model)}));
    for (LocalModel& model : find_partial_models()) {
      ListedModel& listed = all.emplace_back(ListedModel{std::move(model)});
      listed.bytes = bytes_below(listed.model.path);
      listed.fits = "incomplete";
    }
    std::ranges::stable_sort(all, std::greater(), &ListedModel::used);
    Json::Array models;
    std::vector<std::vector<std::string>> rows = {
        {"NAME", "SIZE", "FORMAT", "FAMILY", "LAST USED", "FITS", "STORE"}};
    for (const auto& [model, used, bytes, format, family, fits, problem] : all) {
      const std::string& store = kStoreNames.of(model.store);
      rows.push_back(
          {printable(model.name), format_bytes(bytes), format, family, how_long_ago(used), fits, store});
      models.emplace_back(Json::Object{{"name", printable(model.name)},
                                       {"path", printable(model.path.string())},
                                       {"store", store},
                                       {"size_bytes", bytes},
                                       {"format", format},
                                       {"family", family},
                                       {"last_used", fmt::format("{:%FT%TZ}", fmt::gmtime(used))},
                                       {"fits", fits},
                                       {"problem", problem.empty() ? Json() : problem}});
    }
    if (json_)
      return print_json(
          Json::Object{{"ram_bytes", setup_.runtime().ram.capacity()}, {"models", std::move(models)}});
    if (all.empty())
      return note("No model has been downloaded. Try: zubda pull HuggingFaceTB/SmolLM2-360M-Instruct");
    write_output(table_of(rows));
  }

 private:
  void examine(ListedModel& listed) try {
    api::ModelSetup setup = setup_.for_other(listed.model.path.string());
    setup.needs_tokenizer = false;
    listed.bytes = hub::size_if_present(listed.model.path).value_or(0);
    const StoredFacts facts(setup.source());
    std::tie(listed.bytes, listed.format, listed.family) = std::tie(facts.bytes, facts.format, facts.family);
    const MemoryBudget& ram = setup.runtime().ram;
    if (setup.is_encoder()) {
      encoders::Config::load(setup.source());
      listed.fits = facts.bytes < ram.capacity() ? "yes" : "no";
      return;
    }
    // As for a chat of a few pages.
    constexpr size_t kContext = 4096;
    setup.engine.context = std::min(kContext, setup.config().max_positions);
    setup.settle_memory();
    const uint64_t ample = bytes_to_load(setup.runtime(), setup.source(), setup.engine).second;
    setup.engine.context = 0;  // As in `run`, it shrinks to fit.
    const uint64_t least = bytes_to_load(setup.runtime(), setup.source(), setup.engine).first;
    listed.fits = ample <= ram.left() ? "yes" : least <= ram.left() ? "streams" : "no";
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    listed.problem = printable(error.what());
  }

  api::ModelSetup setup_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_list_command() { return std::make_unique<ListCommand>(); }

}  // namespace zubda::cli
