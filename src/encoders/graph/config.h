#pragma once

#include <map>

#include "encoders/graph/description.h"
#include "encoders/graph/graph.h"
#include "images/resize.h"
#include "store/model_source.h"
#include "store/packed/model_tensors.h"

namespace zubda::encoders {

/// How a picture becomes a model's input.
struct ImagePreparation {
  /// `memory_bytes` is for the picture and its resizing together.
  std::vector<uint8_t> apply(const images::ImageView& image, uint64_t memory_bytes) const;
  Node first_node() const;
  /// In the form that read_preparation() takes from a config's `preprocessing`.
  Json describe() const;

  size_t height = 0;
  size_t width = 0;
  /// The size to scale to before the centre is cut out. With `keeps_shape`, both are the shorter side's.
  size_t scaled_height = 0;
  size_t scaled_width = 0;
  bool keeps_shape = false;
  bool halves_to_even = false;  ///< How an odd margin is split: as torchvision does, or else down.
  images::Filter filter = images::Filter::kBicubic;
  double rescale = 1.0 / 255;  ///< A colour is (its byte * rescale - mean) / deviation.
  std::array<double, 3> mean = {};
  std::array<double, 3> deviation = {1, 1, 1};
};

/// From timm's `pretrained_cfg` or a preprocessor_config.json, and the config's `preprocessing` over that.
ImagePreparation read_preparation(const ModelSource& source, const JsonField& config);

/// What makes a logit a label's score.
enum class Scoring { kSoftmax, kSigmoid, kNone };
inline const Names<Scoring> kScoringNames = {
    {Scoring::kSoftmax, "softmax"}, {Scoring::kSigmoid, "sigmoid"}, {Scoring::kNone, "none"}};

/// What a model's last node is about.
enum class Task { kWholeInput, kTokens, kAnswers };

/// What a model's small files say of a classifier or a text encoder.
struct Config {
  /// Whether the model is of one of the families here. False if its config cannot be read.
  static bool describes(const ModelSource& source, const Description& description = {});
  static Config load(const ModelSource& source, const Description& description = {});

  /// From the original weights.
  Graph build(const ModelSource& source) const;
  /// Takes from the graph what the config left open.
  void follow(const Graph& graph);
  bool names_its_labels() const;
  /// What a program must know to use an exported file.
  std::map<std::string, std::string> metadata(const Graph& graph) const;
  /// Where the config names no architecture, the tensors tell of it.
  void find_other_head(const ModelSource& source);
  /// For what writes the model out again: an error if that would leave out a head.
  void require_whole(std::string_view command) const;
  /// Whether a pair's texts are told apart by a token type. RoBERTa's tokenizer gives none.
  bool has_token_types() const {
    return family == "bert" && json["type_vocab_size"].integer_or(2, 0, kMaxChannels) > 1;
  }

  Path folder;
  JsonField json = JsonField::owning({}, "");  ///< config.json
  std::string family;
  Task task = Task::kWholeInput;
  bool classifies = false;    ///< The whole input.
  bool counts_labels = true;  ///< If not, only the weights tell how many there are.
  bool exclusive = true;      ///< Whether the labels exclude each other.
  bool regresses = false;
  Scoring scoring = Scoring::kSoftmax;  ///< As in transformers' pipelines.
  /// Where the folder tells sentence-transformers how to score.
  std::optional<Scoring> cross_encoder_scoring;
  std::vector<std::string> labels;  ///< Numbers, where the config has no names.
  std::optional<ImagePreparation> image;
  /// The architecture or the tensor that shows a head which is not run, such as one for masked words.
  std::string other_head;

  // For text.
  Op pooling = Op::kFirst;
  bool unit_length = false;
  size_t most_tokens = kMaxTokens;  ///< The model's positions may allow fewer.
  bool lower_case = false;
  std::string prompt;  ///< Goes before every text.
  size_t truncate_dim = kMaxChannels;
};

/// From the files of sentence-transformers. Says whether they make the model an embedder.
bool read_text_settings(const ModelSource& source, Config& model);

}  // namespace zubda::encoders
