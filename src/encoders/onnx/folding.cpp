#include "encoders/onnx/folding.h"

#include <cmath>
#include <numeric>
#include <set>

#include "base/error.h"
#include "encoders/graph/activations.h"

namespace zubda::encoders::onnx {
namespace {

using Operands = std::span<const double>;

double truth(bool holds) { return holds ? 1 : 0; }

const std::map<std::string, double (*)(double)> kUnary = {{"Abs", [](double x) { return std::abs(x); }},
                                                          {"Ceil", [](double x) { return std::ceil(x); }},
                                                          {"Erf", [](double x) { return std::erf(x); }},
                                                          {"Exp", [](double x) { return std::exp(x); }},
                                                          {"Floor", [](double x) { return std::floor(x); }},
                                                          {"IsNaN", [](double x) { return truth(std::isnan(x)); }},
                                                          {"Log", [](double x) { return std::log(x); }},
                                                          {"Neg", [](double x) { return -x; }},
                                                          {"Not", [](double x) { return truth(x == 0); }},
                                                          {"Reciprocal", [](double x) { return 1 / x; }},
                                                          {"Sqrt", [](double x) { return std::sqrt(x); }}};
const std::map<std::string, double (*)(double, double)> kBinary = {
    {"Add", [](double x, double y) { return x + y; }},
    {"Sub", [](double x, double y) { return x - y; }},
    {"Mul", [](double x, double y) { return x * y; }},
    {"Div", [](double x, double y) { return x / y; }},
    {"Pow", [](double x, double y) { return std::pow(x, y); }},
    {"Mod", [](double x, double y) { return x - y * std::floor(x / y); }},
    {"Min", [](double x, double y) { return std::min(x, y); }},
    {"Max", [](double x, double y) { return std::max(x, y); }},
    {"Equal", [](double x, double y) { return truth(x == y); }},
    {"Less", [](double x, double y) { return truth(x < y); }},
    {"LessOrEqual", [](double x, double y) { return truth(x <= y); }},
    {"Greater", [](double x, double y) { return truth(x > y); }},
    {"GreaterOrEqual", [](double x, double y) { return truth(x >= y); }},
    {"And", [](double x, double y) { return truth(x != 0 && y != 0); }},
    {"Or", [](double x, double y) { return truth(x != 0 || y != 0); }}};
const Names<Activation> kActivationTypes = {{Activation::kRelu, "Relu"},
                                            {Activation::kSigmoid, "Sigmoid"},
                                            {Activation::kTanh, "Tanh"},
                                            {Activation::kHardSwish, "HardSwish"},
                                            {Activation::kGelu, "Gelu"}};
const std::set<std::string> kReshaping = {"Cast",     "CastLike", "Dropout", "Flatten",
                                          "Identity", "Reshape",  "Squeeze", "Unsqueeze"};

Constant fold_values(const Call& call) {
  Dims shape;
  for (size_t index = 0; index < call.inputs.size(); ++index) {
    if (call.has(index)) shape = broadcast(shape, call.at(index).shape);
  }
  const bool is_filled = std::ranges::all_of(
      call.inputs, [](const Constant* input) { return input == nullptr || input->only_value; });
  const Dims all = is_filled ? std::exchange(shape, {}) : shape;
  std::vector<std::vector<double>> inputs;
  for (const Constant* input : call.inputs)
    inputs.push_back(input == nullptr ? std::vector<double>()
                     : is_filled      ? input->read(0, 1)
                                      : input->expanded(shape).values());
  const bool whole = call.at(call.operation.type == "Where" ? 1 : 0).whole;
  const auto function = function_of(call.operation);
  std::vector<double> values(count_of(shape));
  std::vector<double> operands(inputs.size());
  for (size_t at = 0; at < values.size(); ++at) {
    for (size_t index = 0; index < inputs.size(); ++index)
      operands[index] = inputs[index].empty() ? NAN : inputs[index][at];
    // In the model's own precision, on which a bucket's edge may depend.
    values[at] = whole ? std::trunc(function(operands)) : static_cast<float>(function(operands));
  }
  return is_filled ? Constant::filled(all, values[0], whole) : Constant::of(shape, std::move(values), whole);
}

/// Runs of `length` values, from each of these places.
Constant picked(const Constant& from, const Dims& shape, const Dims& places, size_t length) {
  if (from.only_value) return Constant::filled(shape, *from.only_value, from.whole);
  Constant made = {
      shape, from.whole,
      [all = from.read, kept = std::make_shared<const Dims>(places), length](size_t first, size_t count) {
        std::vector<double> values;
        values.reserve(count);
        while (values.size() < count) {
          const size_t at = first + values.size();
          const std::vector<double> run =
              all((*kept)[at / length] + at % length, std::min(length - at % length, count - values.size()));
          values.insert(values.end(), run.begin(), run.end());
        }
        return values;
      }};
  if (places.size() * length != made.count()) fail("has indices that do not fit its input");
  return made;
}

/// A small table is read once.
Constant held_if_small(const Constant& table) {
  return !table.only_value && table.count() <= 1 << 16
             ? Constant::of(table.shape, table.values(), table.whole)
             : table;
}

Constant gather(const Call& call, size_t /*output*/) {
  const Constant from = held_if_small(call.at(0));
  const size_t axis = axis_in(call.operation.integer("axis", 0), from.shape.size());
  const auto split = from.shape.begin() + static_cast<ptrdiff_t>(axis);
  Dims shape(from.shape.begin(), split);
  const size_t outer = count_of(shape);
  shape.insert(shape.end(), call.at(1).shape.begin(), call.at(1).shape.end());
  held_count(shape);
  shape.insert(shape.end(), split + 1, from.shape.end());
  const int64_t length = strides_of(from.shape)[axis];
  const Dims indices = call.at(1).integers();
  Dims places;
  for (size_t block = 0; block < outer; ++block) {
    for (const int64_t index : indices)
      places.push_back(static_cast<int64_t>(block * *split + axis_in(index, *split)) * length);
  }
  return picked(from, shape, places, length);
}

Constant gather_elements(const Call& call, size_t /*output*/) {
  const Constant from = held_if_small(call.at(0));
  const Dims& shape = call.at(1).shape;
  if (shape.size() != from.shape.size()) fail("has indices that do not fit its input");
  const size_t along = axis_in(call.operation.integer("axis", 0), shape.size());
  const Dims steps = strides_of(shape);
  const Dims strides = strides_of(from.shape);
  Dims places = call.at(1).integers();
  for (int64_t at = 0; at < std::ssize(places); ++at) {
    const int64_t index = std::exchange(places[at], 0);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      places[at] +=
          strides[axis] * static_cast<int64_t>(axis_in(axis == along ? index : at / steps[axis] % shape[axis],
                                                       from.shape[axis]));
  }
  return picked(from, shape, places, 1);
}

Constant gather_tuples(const Call& call, size_t /*output*/) {
  const Constant from = held_if_small(call.at(0));
  Dims shape = call.at(1).shape;
  if (shape.empty() || shape.back() < 1 || shape.back() > std::ssize(from.shape) ||
      call.operation.integer("batch_dims", 0) != 0)
    fail("has indices that do not fit its input");
  const int64_t depth = shape.back();
  shape.pop_back();
  const Dims indices = call.at(1).integers();
  const Dims strides = strides_of(from.shape);
  Dims places(count_of(shape));
  for (size_t at = 0; at < indices.size(); ++at)
    places[at / depth] +=
        strides[at % depth] * static_cast<int64_t>(axis_in(indices[at], from.shape[at % depth]));
  shape.insert(shape.end(), from.shape.begin() + depth, from.shape.end());
  return picked(from, shape, places, strides[depth - 1]);
}

Constant concatenate(const Call& call, size_t /*output*/) {
  Dims shape = call.at(0).shape;
  const size_t axis = axis_in(call.operation.integer("axis", 0), shape.size());
  shape[axis] = 0;
  for (size_t index = 0; index < call.inputs.size(); ++index)
    shape[axis] += call.at(index).shape[axis_in(static_cast<int64_t>(axis), call.at(index).shape.size())];
  std::vector<double> values = std::vector<double>(held_count(shape));
  const size_t outer = count_of({shape.begin(), shape.begin() + static_cast<ptrdiff_t>(axis)});
  size_t start = 0;
  for (const Constant* input : call.inputs) {
    const std::vector<double> part = input->values();
    if (part.empty()) continue;
    if (values.empty() || part.size() % outer != 0 || start + part.size() / outer > values.size() / outer)
      fail("joins tensors whose shapes do not fit");
    const size_t length = part.size() / outer;
    for (size_t block = 0; block < outer; ++block)
      std::copy_n(&part[block * length], length, &values[block * (values.size() / outer) + start]);
    start += length;
  }
  return Constant::of(shape, std::move(values), call.at(0).whole);
}

Constant cut(const Call& call, size_t output) {
  Dims shape = call.at(0).shape;
  Dims strides = strides_of(shape);
  int64_t offset = 0;
  for (const Cut& each : cuts_of(call, output)) {
    offset += each.first * strides[each.axis];
    shape[each.axis] = each.count;
    strides[each.axis] *= each.count > 1 ? each.step : 0;
  }
  return call.at(0).strided(shape, strides, offset);
}

Constant transpose(const Call& call, size_t /*output*/) {
  const Constant& from = call.at(0);
  Dims shape;
  Dims strides;
  for (const int64_t axis : permutation_of(call)) {
    shape.push_back(from.shape[axis]);
    strides.push_back(strides_of(from.shape)[axis]);
  }
  if (permutation_of(call) != Dims{1, 0} || from.transposed) return from.strided(shape, strides, 0);
  return {shape, from.whole,
          [=](size_t first, size_t count) { return from.strided(shape, strides, 0).read(first, count); },
          std::make_shared<const Constant>(from)};
}

Constant range(const Call& call, size_t /*output*/) {
  const double start = call.at(0).scalar();
  const double step = call.at(2).scalar();
  return {{std::max<int64_t>(to_integer(std::ceil((call.at(1).scalar() - start) / step)), 0)},
          call.at(0).whole,
          [=](size_t first, size_t count) {
            std::vector<double> values(count);
            for (size_t i = 0; i < count; ++i) values[i] = start + step * static_cast<double>(first + i);
            return values;
          }};
}

Constant running_sum(const Call& call, size_t /*output*/) {
  const Constant& from = call.at(0);
  if (axis_in(to_integer(call.at(1).scalar()), from.shape.size()) + 1 != from.shape.size() ||
      call.operation.integer("exclusive", 0) != 0 || call.operation.integer("reverse", 0) != 0)
    fail("is supported only forward, along the last axis");
  std::vector<double> values = from.values();
  for (size_t at = 0; at < values.size(); ++at)
    values[at] += at % from.shape.back() != 0 ? values[at - 1] : 0;
  return Constant::of(from.shape, std::move(values), from.whole);
}

/// Only a mask is summed.
Constant sum(const Call& call, size_t /*output*/) {
  const std::optional<double> value = call.at(0).uniform();
  const Dims axes = call.list(1, "axes");
  if (!value || axes.size() != 1) fail("is supported for a constant only if that is a mask");
  Dims shape = call.at(0).shape;
  const size_t axis = axis_in(axes[0], shape.size());
  const auto count = static_cast<double>(std::exchange(shape[axis], 1));
  if (call.operation.integer("keepdims", 1) == 0) shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  return Constant::filled(shape, *value * count, call.at(0).whole);
}

Constant shape_of(const Call& call, size_t /*output*/) {
  const Dims& shape = call.at(0).shape;
  const auto place = [&](const char* key, int64_t usual) {
    const int64_t given = call.operation.integer(key, usual);
    return std::clamp<int64_t>(given < 0 ? given + std::ssize(shape) : given, 0, std::ssize(shape));
  };
  const int64_t start = place("start", 0);
  const int64_t end = std::max(start, place("end", std::ssize(shape)));
  return Constant::of({end - start}, {shape.begin() + start, shape.begin() + end}, true);
}

Constant given_value(const Call& call, size_t /*output*/) {
  const auto& given = call.operation.attributes;
  Constant value = given.empty() ? Constant::of({}, {0}, false) : given.begin()->second;
  if (call.operation.type == "Constant") return value;
  return Constant::filled(call.at(0).integers(), value.scalar(), value.whole);
}

Constant expand(const Call& call, size_t /*output*/) { return call.at(0).expanded(call.at(1).integers()); }

const std::map<std::string, Constant (*)(const Call&, size_t)> kFolds = {{"Concat", concatenate},
                                                                         {"Constant", given_value},
                                                                         {"ConstantOfShape", given_value},
                                                                         {"CumSum", running_sum},
                                                                         {"Expand", expand},
                                                                         {"Gather", gather},
                                                                         {"GatherElements", gather_elements},
                                                                         {"GatherND", gather_tuples},
                                                                         {"Range", range},
                                                                         {"ReduceSum", sum},
                                                                         {"Shape", shape_of},
                                                                         {"Slice", cut},
                                                                         {"Split", cut},
                                                                         {"Transpose", transpose}};

Dims asked_shape(const Call& call) {
  const Dims& old = call.at(0).shape;
  Dims shape = call.at(1).integers();
  for (size_t axis = 0; axis < std::min(shape.size(), old.size()); ++axis) {
    if (shape[axis] == 0 && call.operation.integer("allowzero", 0) == 0) shape[axis] = old[axis];
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = static_cast<int64_t>(count_of(old) / std::max<size_t>(count_of(shape), 1));
  }
  return shape;
}

}  // namespace

const Constant& Call::at(size_t index) const {
  if (!has(index)) fail("lacks an input");
  return *inputs[index];
}

std::function<double(Operands)> function_of(const Operation& operation) {
  const std::string& type = operation.type;
  const size_t count = operation.inputs.size();
  if (kUnary.contains(type) && count == 1)
    return [function = kUnary.at(type)](Operands x) { return function(x[0]); };
  if (kBinary.contains(type) && count == 2)
    return [function = kBinary.at(type)](Operands x) { return function(x[0], x[1]); };
  if (type == "Where" && count == 3) return [](Operands x) { return x[0] != 0 ? x[1] : x[2]; };
  if (count == 0) return {};
  if (type == "Clip") {
    // A bound that is left out comes as NaN, which these pass over.
    return [low = operation.number("min", NAN), high = operation.number("max", NAN)](Operands x) {
      return std::fmin(std::fmax(x[0], x.size() > 1 ? x[1] : low), x.size() > 2 ? x[2] : high);
    };
  }
  if (type == "HardSigmoid")
    return [alpha = operation.number("alpha", 0.2), beta = operation.number("beta", 0.5)](Operands x) {
      return std::clamp(alpha * x[0] + beta, 0.0, 1.0);
    };
  const std::optional<Activation> named = kActivationTypes.find(type);
  if (!named) return {};
  return [activation = operation.word("approximate") == "tanh" ? Activation::kGeluTanh : *named](Operands x) {
    return activation_at(activation, x[0]);
  };
}

std::optional<Dims> reshaped(const Call& call) {
  const std::string& type = call.operation.type;
  if (!kReshaping.contains(type)) return std::nullopt;
  Dims shape = call.at(0).shape;
  if (type == "Reshape") shape = asked_shape(call);
  if (type == "Flatten") {
    const int64_t axis = call.operation.integer("axis", 1);
    const auto split = shape.begin() +
                       (axis == std::ssize(shape) ? axis : static_cast<int64_t>(axis_in(axis, shape.size())));
    shape = {static_cast<int64_t>(count_of({shape.begin(), split})),
             static_cast<int64_t>(count_of({split, shape.end()}))};
  }
  if (type == "Squeeze" || type == "Unsqueeze") {
    const Dims given = call.list(1, "axes");
    std::set<size_t> axes;
    for (const int64_t axis : given)
      axes.insert(axis_in(axis, shape.size() + (type == "Squeeze" ? 0 : given.size())));
    if (given.empty() && type == "Squeeze") std::erase(shape, 1);
    size_t removed = 0;
    for (const size_t axis : axes) {
      const auto place = shape.begin() + static_cast<ptrdiff_t>(std::min(axis - removed, shape.size()));
      type == "Squeeze" ? void(shape.erase(place)) : void(shape.insert(place, 1));
      removed += type == "Squeeze" ? 1 : 0;
    }
  }
  if (count_of(shape) != call.at(0).count()) fail("gives a shape that does not fit its input");
  return shape;
}

Dims permutation_of(const Call& call) {
  Dims backward(call.at(0).shape.size());
  std::iota(backward.rbegin(), backward.rend(), 0);
  Dims order = call.operation.integers("perm", backward);
  if (!std::ranges::is_permutation(order, backward)) fail("has an order that does not fit its input");
  return order;
}

std::vector<Cut> cuts_of(const Call& call, size_t output) {
  const Dims& shape = call.at(0).shape;
  if (call.operation.type == "Split") {
    const size_t axis = axis_in(call.operation.integer("axis", 0), shape.size());
    const int64_t parts = std::ssize(call.operation.outputs);
    Dims sizes = call.list(1, "split");
    sizes.resize(parts, (shape[axis] + parts - 1) / parts);
    const int64_t first =
        std::clamp<int64_t>(std::accumulate(sizes.data(), &sizes[output], int64_t{0}), 0, shape[axis]);
    return {{axis, first, std::clamp<int64_t>(sizes[output], 0, shape[axis] - first)}};
  }
  const Dims starts = call.list(1, "starts");
  const Dims ends = call.list(2, "ends");
  Dims axes = call.list(3, "axes");
  Dims steps = call.list(4, "steps");
  steps.resize(starts.size(), 1);
  while (axes.size() < starts.size()) axes.push_back(std::ssize(axes));
  std::vector<Cut> cuts;
  for (size_t i = 0; i < starts.size(); ++i) {
    const size_t axis = axis_in(axes[i], shape.size());
    const int64_t size = shape[axis];
    if (steps[i] == 0 || i >= ends.size() || std::ranges::count(cuts, axis, &Cut::axis) != 0)
      fail("has bounds that do not fit its input");
    const int64_t back = steps[i] < 0 ? 1 : 0;
    const auto place = [&](int64_t given) {
      return std::clamp(given < 0 ? given + size : given, -back, size - back);
    };
    const int64_t distance = (place(ends[i]) - place(starts[i])) * (1 - 2 * back);
    cuts.push_back(
        {axis, place(starts[i]), distance <= 0 ? 0 : (distance - 1) / std::abs(steps[i]) + 1, steps[i]});
  }
  return cuts;
}

bool can_fold(const Operation& operation) {
  return kFolds.contains(operation.type) || kReshaping.contains(operation.type) || function_of(operation);
}

Constant fold(const Call& call, size_t output) {
  const Operation& operation = call.operation;
  if (kFolds.contains(operation.type)) return kFolds.at(operation.type)(call, output);
  if (function_of(operation)) return fold_values(call);
  const std::optional<Dims> shape = reshaped(call);
  if (!shape) fail("is not supported for constants");
  const Constant& from = call.at(0);
  if (operation.type == "Identity") return from;
  const bool whole = operation.type == "Cast" ? is_whole_type(operation.integer("to", 1))
                                              : call.at(operation.type == "CastLike" ? 1 : 0).whole;
  const bool to_truth = operation.type == "Cast" && operation.integer("to", 1) == 9;
  if (const std::optional<double> value = from.only_value)
    return Constant::filled(*shape,
                            to_truth ? truth(*value != 0)
                            : whole  ? std::trunc(*value)
                                     : *value,
                            whole);
  if (!to_truth && (!whole || from.whole)) return {*shape, whole, from.read};
  std::vector<double> values = from.values();
  for (double& value : values) value = to_truth ? truth(value != 0) : std::trunc(value);
  return Constant::of(*shape, std::move(values), true);
}

}  // namespace zubda::encoders::onnx
