#pragma once

#include <algorithm>
#include <memory>

#include "encoders/running/scores.h"
#include "encoders/running/text_preparation.h"

namespace zubda::encoders {

/// Something to classify or embed, as the user gave it.
struct Example {
  std::string name;     ///< For messages: a picture's file, or a file and a line.
  std::string content;  ///< A picture's path, or a text.
  std::optional<size_t> label = {};
  std::string problem = {};                   ///< Why it cannot be used.
  bool holds_picture = false;                 ///< `content` is the file itself.
  std::optional<std::string> text_pair = {};  ///< A second text, such as the passage for a query.
  bool held_out = false;                      ///< It lies in the val/ folder beside a train/ one.
};

/// The same, as a graph takes it.
struct Item {
  size_t rows_in(const Shape& shape) const {
    return shape.kind == Shape::Kind::kTokens && !ids.empty() ? ids.size() : shape.rows();
  }

  std::vector<uint8_t> pixels = {};  ///< [height][width][3]
  std::vector<TokenId> ids = {};
  size_t second_type = SIZE_MAX;  ///< The place from which tokens are of type 1.
  bool cut = false;               ///< The text was too long.
  TokenRange last_text = {};
  std::string problem = {};
};

/// A classifier or a text encoder. Its matrices are not yet read.
struct Model {
  static Model open(const ModelSource& source, const Description& description = {});

  /// Thread-safe. Decoding or tokenizing may take `memory_bytes`. Throws only if it is interrupted.
  Item prepare(const Example& example, uint64_t memory_bytes) const;
  /// Items to time the model on. `tokens` is for text.
  std::vector<Item> made_up_items(size_t count, size_t tokens) const;
  size_t most_tokens() const { return std::min(graph.shape_of(0).height, config.most_tokens); }
  /// How many of a node's channels are its result.
  size_t width_of(size_t node) const {
    return std::min(graph.shape_of(node).channels, node == graph.features ? config.truncate_dim : SIZE_MAX);
  }
  /// Whether it was quantized by a version that did not keep them.
  bool lost_token_types() const { return config.has_token_types() && !graph.has_token_types(); }
  bool quantized() const { return graph.form() != "f32"; }
  Judged judged() const;
  bool chooses() const { return judged() == Judged::kChoice; }

  Config config;
  Graph graph;
  std::shared_ptr<const TextPreparation> text;  ///< Null for pictures.
};

}  // namespace zubda::encoders
