#pragma once

#include "encoders/onnx/composer.h"
#include "encoders/onnx/layout.h"

namespace zubda::encoders::onnx {

/// Exporters spell a norm or attention as several operations. This says how far one has come.
enum class Stage {
  kValues,
  kPadded,
  kRowMean,
  kCentred,
  kSquares,
  kVariance,
  kDeviation,
  kLength,
  kScores,
  kShares,  ///< Scores after their softmax.
};

/// What a value owes to the mask of padding.
enum class Masking { kNone, kMasked, kCounted };

struct Attending {
  Composer::Part queries;
  Composer::Part keys;
  int64_t heads;
  int64_t head_dim;
  double scale = 1;
  std::vector<float> bias = {};  ///< [head][distance, from 1 - tokens to tokens - 1]
};

/// A tensor that depends on the model's input.
struct Flow {
  size_t node;
  Layout layout;
  Stage stage = Stage::kValues;
  /// What has been done to each of the node's values since, as its results at kProbes. Empty for nothing.
  std::vector<double> curve = {};
  double epsilon = 0;
  Dims pads = {};  ///< Top, left, bottom and right.
  Attending attending = {};
  Masking masking = Masking::kNone;
  bool must_be_mean =
      false;  ///< It is a sum over a fixed length, which only a division by the mask's count makes right.
};

/// A constant or a flow.
struct Value {
  /// A text's inputs are followed as constants. These say what one stands for.
  enum class Meaning { kItself, kIds, kTypes, kTable };

  Constant constant;  ///< Of a flow, only the shape.
  std::optional<Flow> flow = {};
  Meaning meaning = Meaning::kItself;
  Weights table = {};  ///< Of kTable: a row for each place.
  std::vector<float> second_type = {};
  Masking masking = Masking::kNone;  ///< Of a constant.
};

Value value_of(Flow flow);

/// An operation, of whose inputs at least one is a flow. Errors go on from "the operation ...".
struct FlowCall : Call {
  /// Null for a constant.
  Flow* flow(size_t index) const {
    return has(index) && values[index]->flow ? &*values[index]->flow : nullptr;
  }
  /// An error if it is in the middle of a norm or of attention. Any curve becomes nodes.
  Flow& settled(size_t index, Stage also = Stage::kValues) const;
  /// The same, and an error if it is only a part of its node.
  Flow& whole(size_t index, Stage also = Stage::kValues) const;
  const Shape& shape_of(const Flow& flow) const { return composer[flow.node].shape; }
  int64_t channels_of(const Flow& flow) const { return static_cast<int64_t>(shape_of(flow).channels); }
  int64_t rows_of(const Flow& flow) const { return static_cast<int64_t>(shape_of(flow).rows()); }
  bool is_channels(const Flow& flow, size_t dimension) const {
    return flow.layout.is(dimension, {{channels_of(flow), 1}});
  }
  /// [item][channel][y][x]
  Flow as_maps(size_t node) const;
  /// [item][token][channel]
  Flow as_tokens(size_t node) const;

  std::vector<Value*> values;
  Composer& composer;
  int64_t items;
  bool is_padded;  ///< The file has a fixed length. Texts are run without padding, so none may reach the
                   ///< result.
};

[[noreturn]] void refuse_padding();
/// Whether a curve only scales and shifts.
bool is_line(const std::vector<double>& curve);
std::vector<double> scaled(std::vector<double> curve, double factor);
/// Turns a flow's curve into nodes.
void settle(Flow& flow, Composer& composer);
/// For an operation that has a function_of().
Value apply_function(const FlowCall& call);
/// Whether it is one of the others that take flows.
bool is_layer(const Operation& operation);
Value apply_layer(const FlowCall& call, size_t output);

}  // namespace zubda::encoders::onnx
