#pragma once

#include "encoders/running/session.h"

// Token labels and extractive answers. A text of any length is read in windows that overlap.
namespace zubda::encoders {

/// A part of a text.
struct Span {
  size_t begin;  ///< In bytes.
  size_t end;
  double score;
  std::string label = {};
};

/// For an example of a model that labels tokens: its entities, in order. A word has the label of its first
/// token, and words are grouped by the B- and I- of their labels. For a question with its context as the
/// pair: up to `most` answers, the best first. An error if the example cannot be used.
std::vector<Span> find_spans(Session& session, const Model& model, const Example& example, size_t most);

}  // namespace zubda::encoders
