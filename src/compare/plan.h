#pragma once

#include <map>
#include <set>

#include "engine/token_meanings.h"
#include "meter/report.h"

namespace zubda::compare {

constexpr size_t kMaxContenders = 256;

/// One way of running a model in Zubda, or an outside command.
struct Contender {
  bool is_ours() const { return command.empty(); }

  std::string name;
  std::string group;  ///< Those whose quality can be compared.

  std::string model = {};
  std::string reference = {};
  std::vector<std::string> flags = {};  ///< Those that may change quality.
  size_t threads = 0;
  size_t batch_size = 1;
  bool is_encoder = false;  ///< A classifier or a text encoder.
  bool takes_images = false;

  std::vector<std::string> command = {};
  uint64_t inferences = 1;
  std::optional<meter::ModelSize> size = {};
  std::optional<uint64_t> bytes = {};
  std::optional<double> quality = {};
  bool uses_gpus = true;
};

/// A model, and the settings whose every combination is a contender.
struct ModelEntry {
  std::string model;
  std::string name = {};
  std::string reference =
      {};  ///< Default: the first model before it with the same tokens or labels, or itself.
  std::vector<std::string> weights = {};
  std::vector<std::string> devices = {};
  std::vector<size_t> threads = {};
  std::vector<size_t> batch_sizes = {};
  std::vector<std::string> flags = {};
};

struct Plan {
  /// A whole-number setting, which has one name in a file and as a flag.
  struct Count {
    std::string_view name;
    size_t Plan::*member;
    size_t lowest;
    size_t highest;
    std::string_view help;
  };
  static std::span<const Count> counts();

  /// Paths in it are relative to it.
  static Plan load(const Path& file);
  /// Finds or downloads the model.
  void add(const ModelEntry& entry);
  void add(Contender contender);
  /// Once all is set: refuses a setting that no contender would use, and fits the others to the text.
  void settle();

  std::vector<Contender> contenders;
  Path folder;  ///< In which commands run.

  size_t rounds = 5;
  size_t warmup = 1;
  size_t inferences = 3;
  size_t prompt_tokens = 64;
  size_t new_tokens = 32;
  std::optional<Path> text;
  std::optional<Path> data;  ///< For classifiers and text encoders.
  size_t context = 256;
  size_t chunks = 4;

  std::optional<double> max_kld;
  std::optional<double> max_drop;
  std::optional<double> min_quality;

  /// The names of the counts that were set.
  std::set<std::string_view> given;

 private:
  /// What two models must share to be compared: what their tokens mean, or their inputs and labels.
  std::string kind_of(Contender& contender);

  std::vector<TokenMeanings> vocabularies_;
  /// By kind.
  std::map<std::string, std::string> references_;
  /// By path.
  std::map<std::string, std::string> names_;
};

}  // namespace zubda::compare
