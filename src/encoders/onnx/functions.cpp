#include <cmath>

#include "base/error.h"
#include "encoders/graph/activations.h"
#include "encoders/onnx/flow.h"

// Operations that work value by value. Exporters spell an activation in many ways, so it is known by its
// results.
namespace zubda::encoders::onnx {
namespace {

/// They tell the activations apart, and show a clamp anywhere. The first two fix a scale and a shift.
constexpr double kProbes[] = {0,     1,    -3e4, -300, -20, -7,  -4, -2.9, -2.3, -1.5, -0.7, -0.2,
                              -0.01, 0.01, 0.3,  1.6,  2.3, 2.9, 4,  5.9,  7,    20,   300,  3e4};

bool is_near(double first, double second) {
  return std::abs(first - second) <= 1e-5 * (1 + std::abs(second));
}

/// Constants are rounded to floats, so what should be 1 or 0 may only be near it.
float snapped(double value) {
  return static_cast<float>(std::abs(value - 1) < 1e-6 ? 1 : std::abs(value) < 1e-12 ? 0 : value);
}

Value along_curve(const FlowCall& call, Flow result) {
  std::vector<double> operands(call.inputs.size(), NAN);
  for (size_t index = 0; index < operands.size(); ++index) {
    if (call.has(index) && call.flow(index) == nullptr)
      operands[index] = call.at(index).uniform().value_or(NAN);
  }
  const auto function = function_of(call.operation);
  result.curve.clear();
  for (size_t probe = 0; probe < std::size(kProbes); ++probe) {
    for (size_t index = 0; index < operands.size(); ++index) {
      if (const Flow* flow = call.flow(index))
        operands[index] = flow->curve.empty() ? kProbes[probe] : flow->curve[probe];
    }
    result.curve.push_back(function(operands));
  }
  return value_of(std::move(result));
}

/// The scale and the shift with which a linear operation changes its one flow.
std::pair<double, double> line_of(const FlowCall& call, size_t place, double constant) {
  const std::string& type = call.operation.type;
  if (type == "Add") return {1, constant};
  if (type == "Sub") return place == 0 ? std::pair(1.0, -constant) : std::pair(-1.0, constant);
  if (type == "Mul") return {constant, 0};
  if (type == "Div" && place == 0) return {1 / constant, 0};
  fail("is not supported for these inputs");
}

void add_to_scores(const FlowCall& call, Flow& scores, const Constant& constant) {
  const int64_t tokens = call.rows_of(scores);
  Attending& attending = scores.attending;
  const std::vector<double> all = constant.expanded(scores.layout.shape).values();
  const auto at = [&](int64_t head, int64_t query, int64_t key) {
    return static_cast<float>(std::max(all[(head * tokens + query) * tokens + key], -1e9));
  };
  attending.bias.resize(attending.heads * (2 * tokens - 1));
  for (int64_t head = 0; head < attending.heads; ++head) {
    for (int64_t distance = 1 - tokens; distance < tokens; ++distance) {
      const int64_t first = std::max<int64_t>(-distance, 0);
      for (int64_t query = first; query < std::min(tokens, tokens - distance); ++query) {
        if (at(head, query, query + distance) != at(head, first, first + distance))
          fail("adds to attention what does not go by distance");
      }
      attending.bias[head * (2 * tokens - 1) + distance + tokens - 1] += at(head, first, first + distance);
    }
  }
}

/// For one flow in the middle of a norm or of attention, and any constants.
Value go_on(const FlowCall& call, Flow flow, size_t place) {
  const std::string& type = call.operation.type;
  const std::optional<double> other = call.has(1 - std::min<size_t>(place, 1))
                                          ? call.at(1 - std::min<size_t>(place, 1)).uniform()
                                          : std::nullopt;
  if (flow.stage == Stage::kShares && type == "IsNaN") return {Constant::of({}, {0}, true)};
  if (flow.stage == Stage::kScores && call.inputs.size() == 2) {
    const auto [scale, shift] = line_of(call, place, other.value_or(NAN));
    if (!other && type != "Add") fail("is not supported within attention");
    if (!other) add_to_scores(call, flow, call.at(1 - place));
    flow.attending.scale *= scale;
    for (float& bias : flow.attending.bias) bias *= static_cast<float>(scale);
  } else if (flow.stage == Stage::kCentred && type == "Pow" && place == 0 && other == 2) {
    flow.stage = Stage::kSquares;
  } else if (flow.stage == Stage::kVariance && type == "Add" && other) {
    flow.epsilon += *other;
  } else if (flow.stage == Stage::kVariance && type == "Sqrt") {
    flow.stage = Stage::kDeviation;
  } else if (flow.stage != Stage::kLength || (type != "Clip" && type != "Max") || call.has(2) ||
             other.value_or(0) > 1e-6) {
    fail("is not supported within a norm or attention");
  }
  return value_of(std::move(flow));
}

/// The same, for two flows.
Value go_on(const FlowCall& call) {
  const std::string& type = call.operation.type;
  Flow flow = *call.flow(0);
  const Flow& second = *call.flow(1);
  const auto is = [&](std::string_view wanted, Stage first_stage, Stage second_stage) {
    return type == wanted && flow.stage == first_stage && second.stage == second_stage &&
           flow.node == second.node && flow.curve.empty();
  };
  const size_t width = call.shape_of(flow).channels;
  if (is("Sub", Stage::kValues, Stage::kRowMean)) return value_of({flow.node, flow.layout, Stage::kCentred});
  if (is("Mul", Stage::kCentred, Stage::kCentred)) return value_of({flow.node, flow.layout, Stage::kSquares});
  if (is("Div", Stage::kValues, Stage::kLength))
    return value_of({call.composer.add({.op = Op::kUnit, .input = flow.node}), flow.layout});
  if (!is("Div", Stage::kCentred, Stage::kDeviation)) fail("is not supported within a norm or attention");
  return value_of({call.composer.add({.op = Op::kNormalize,
                                      .input = flow.node,
                                      .gain = std::vector<float>(width, 1),
                                      .bias = std::vector<float>(width),
                                      .epsilon = static_cast<float>(second.epsilon)}),
                   flow.layout});
}

/// The dimension of the result along which a tensor varies, apart from the batch, if that is the channels'.
bool goes_by_channel(const FlowCall& call, const Flow& flow, const Dims& shape) {
  const Dims& all = flow.layout.shape;
  for (size_t from_end = 1; from_end <= std::min(shape.size(), all.size()); ++from_end) {
    if (shape[shape.size() - from_end] == call.channels_of(flow) &&
        call.is_channels(flow, all.size() - from_end))
      return true;
  }
  return false;
}

Value with_constant(const FlowCall& call, size_t place) {
  const Value& other = *call.values[1 - place];
  const Flow& flow = call.whole(place);
  const size_t width = call.shape_of(flow).channels;
  if (other.meaning != Value::Meaning::kTable && other.constant.count() == width &&
      goes_by_channel(call, flow, other.constant.shape)) {
    std::vector<float> gain;
    std::vector<float> bias;
    for (const float value : other.constant.floats()) {
      const auto [scale, shift] = line_of(call, place, value);
      gain.push_back(static_cast<float>(scale));
      bias.push_back(static_cast<float>(shift));
    }
    return value_of({call.composer.scale_and_shift(flow.node, gain, bias), flow.layout});
  }
  if (call.operation.type != "Add" || flow.layout != call.as_tokens(flow.node).layout)
    fail("is supported only with a constant for each channel, or with positions");
  const Weights table =
      other.meaning == Value::Meaning::kTable
          ? other.table
          : other.constant.expanded(flow.layout.shape).rows(width).some_rows(0, call.rows_of(flow));
  return value_of({call.composer.add_table(flow.node, table, other.second_type), flow.layout});
}

Value with_flow(const FlowCall& call) {
  const Flow* first = &call.whole(0);
  const Flow* second = &call.whole(1);
  if (call.rows_of(*first) < call.rows_of(*second)) std::swap(first, second);
  const bool is_alike = first->layout == second->layout;
  if (call.operation.type == "Add" && is_alike)
    return value_of({call.composer.sum(first->node, second->node), first->layout});
  const bool is_gate = call.rows_of(*second) == 1 && goes_by_channel(call, *first, second->layout.shape);
  if (call.operation.type != "Mul" || (!is_alike && !is_gate)) fail("is not supported for these inputs");
  return value_of(
      {call.composer.add({.op = Op::kGate, .input = first->node, .residual = second->node}), first->layout});
}

}  // namespace

bool is_line(const std::vector<double>& curve) {
  return std::ranges::equal(kProbes, curve, [&](double probe, double result) {
    return is_near((result - curve[0]) / (curve[1] - curve[0]), probe);
  });
}

std::vector<double> scaled(std::vector<double> curve, double factor) {
  if (curve.empty()) curve.assign(kProbes, std::end(kProbes));
  for (double& result : curve) result *= factor;
  return curve;
}

void settle(Flow& flow, Composer& composer) {
  if (flow.must_be_mean && (flow.masking != Masking::kCounted || !is_near(flow.curve.at(1), 1)))
    refuse_padding();
  flow.must_be_mean = false;
  if (flow.curve.empty()) return;
  for (const auto& [activation, name] : kActivationNames) {
    const double scale =
        (flow.curve[1] - flow.curve[0]) / (activation_at(activation, 1) - activation_at(activation, 0));
    const double shift = flow.curve[0] - scale * activation_at(activation, 0);
    const auto fits = [&, function = activation](double probe, double result) {
      return is_near((result - shift) / scale, activation_at(function, probe));
    };
    if (!std::ranges::equal(kProbes, flow.curve, fits)) continue;
    flow.node = composer.activate(flow.node, activation);
    const size_t width = composer[flow.node].shape.channels;
    if (snapped(scale) != 1 || std::abs(shift) > 1e-6)
      flow.node = composer.scale_and_shift(flow.node, std::vector(width, snapped(scale)),
                                           std::vector(width, snapped(shift)));
    return flow.curve.clear();
  }
  fail("reads the result of an activation that is not supported");
}

Value apply_function(const FlowCall& call) {
  std::vector<size_t> places;
  bool is_curve = true;
  bool is_staged = false;
  Masking masking = Masking::kNone;
  Dims shape;
  for (size_t index = 0; index < call.inputs.size(); ++index) {
    if (!call.has(index)) continue;
    shape = broadcast(shape, call.at(index).shape);
    const Flow* flow = call.flow(index);
    if (flow != nullptr) places.push_back(index);
    masking = std::max(masking, flow != nullptr ? flow->masking : call.values[index]->masking);
    is_staged |= flow != nullptr && flow->stage != Stage::kValues;
    is_curve &= flow != nullptr
                    ? flow->node == call.flow(places[0])->node && flow->layout == call.flow(places[0])->layout
                    : call.values[index]->meaning == Value::Meaning::kItself && call.at(index).uniform();
  }
  if (is_curve && !is_staged && places.size() == 1 && call.inputs.size() == 2 && call.has(1 - places[0]) &&
      call.operation.type == "Add") {
    // A bias belongs to its layer, even if all of its values are the same.
    const Flow& flow = *call.flow(places[0]);
    const Constant& bias = call.at(1 - places[0]);
    is_curve = !flow.curve.empty() || bias.count() != call.shape_of(flow).channels ||
               !goes_by_channel(call, flow, bias.shape);
  }
  if (call.operation.type == "Where" && places[0] != 0) {
    // No token is padding, so a mask chooses one side.
    const std::optional<double> condition = call.at(0).uniform();
    if (!condition || call.flow(*condition != 0 ? 1 : 2) == nullptr)
      fail("is supported only as a mask of padding");
    Flow chosen = *call.flow(*condition != 0 ? 1 : 2);
    chosen.masking = masking;
    return value_of(std::move(chosen));
  }
  if (call.inputs.size() != 2 && places.size() > 1 && (is_staged || !is_curve))
    fail("is not supported for these inputs");
  Value result = is_staged
                     ? (places.size() == 1 ? go_on(call, *call.flow(places[0]), places[0]) : go_on(call))
                 : is_curve           ? along_curve(call, *call.flow(places[0]))
                 : places.size() == 2 ? with_flow(call)
                 : call.inputs.size() == 2 && call.has(0) && call.has(1) ? with_constant(call, places[0])
                                                                         : Value();
  if (!result.flow && !result.constant.read) fail("is not supported for these inputs");
  if (!result.flow) return result;
  if (count_of(shape) != result.constant.count()) fail("repeats its input, which is not supported");
  result.flow->layout.shape = result.constant.shape = shape;
  if (is_staged || is_curve) result.flow->masking = masking;
  return result;
}

}  // namespace zubda::encoders::onnx
