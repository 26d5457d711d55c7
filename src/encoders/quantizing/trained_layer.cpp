#include "encoders/quantizing/trained_layer.h"

namespace zubda::encoders {
namespace {

constexpr std::array kLearnt = {&TrainedLayer::latent, &TrainedLayer::scales, &TrainedLayer::bias,
                                &TrainedLayer::grid_scale};

}  // namespace

void Parameters::step(size_t first, size_t count, float size, const AdamClock& clock) {
  float* __restrict value = values.data() + first;
  float* __restrict gradient = gradients.data() + first;
  Moments* __restrict moment = moments.data() + first;
  const AdamClock now = clock;
  for (size_t i = 0; i < count; ++i) {
    value[i] -= size * moment[i].update(gradient[i], now);
    gradient[i] = 0;
  }
}

TrainedLayer::TrainedLayer(const Node& floats, const Node& rounded, size_t channels)
    : rows(floats.op == Op::kConvolve ? floats.weights.rows : 0),
      columns(floats.weights.columns),
      rounding{rounded.weights.bits, rounded.weights.run, channels / rounded.groups},
      latent(rows == 0 ? std::vector<float>() : floats.weights.read_all().values),
      scales(rows == 0 ? std::vector<float>() : rounded.weights.read_all().scales),
      bias(rows == 0 ? std::vector<float>() : rounded.bias),
      grid_scale(rounded.grid ? std::vector{rounded.grid->scale} : std::vector<float>()),
      rounded_weights(latent.values.size()) {}

void TrainedLayer::round(ThreadPool& pool) {
  if (rounding.bits == kFloatBits) rounded_weights = latent.values;
  pool.run(scales.values.size(), [&](size_t row, size_t /*thread*/) {
    const float scale = scales.values[row];
    std::vector<int8_t> codes(columns);
    rounding.round_row(view(latent.values).row(row), scale, codes);
    for (size_t i = 0; i < columns; ++i)
      rounded_weights[row * columns + i] = static_cast<float>(codes[i]) * scale;
  });
}

void TrainedLayer::reverse_rounding(ThreadPool& pool) {
  pool.run(scales.values.size(), [&](size_t row, size_t /*thread*/) {
    const Levels levels(rounding.bits);
    const float inverse = 1 / scales.values[row];
    const float* __restrict values = &latent.values[row * columns];
    float* __restrict gradients = &latent.gradients[row * columns];
    float sum = 0;
    for (size_t i = 0; i < columns; ++i) {
      const FakeRounding fake(values[i], inverse, levels);
      sum += gradients[i] * fake.scale_slope;
      gradients[i] *= fake.slope;
    }
    scales.gradients[row] = sum;
  });
}

void TrainedLayer::step(const Rates& rates, const AdamClock& clock, ThreadPool& pool) {
  // Levels of 8 bits are 18 times as close, but leave less to mend.
  const float steps = rates.weights * (rounding.bits == 4 ? 1.0F : 2.0F);
  pool.run(scales.values.size(), [&](size_t row, size_t /*thread*/) {
    latent.step(row * columns, columns, steps * scales.values[row], clock);
    scales.step(row, 1, rates.scales * scales.values[row], clock);
  });
  bias.step(0, rows, rates.bias * typical_output, clock);
  if (!grid_scale.values.empty()) grid_scale.step(0, 1, rates.scales * grid_scale.values[0], clock);
  round(pool);
}

void TrainedLayer::write_to(Node& node) const {
  if (node.grid) node.grid->scale = grid_scale.values[0];
  if (scales.values.empty()) return;
  node.weights = Weights::holding(rounding.round_rows(latent.values, scales.values), rows, rounding);
  node.bias = bias.values;
}

void TrainedLayer::save(Record& record) const {
  for (const auto part : kLearnt) {
    record.put((this->*part).values);
    record.put((this->*part).moments);
  }
}

void TrainedLayer::restore(Record& record, ThreadPool& pool) {
  for (const auto part : kLearnt) {
    (this->*part).values = record.take<float>();
    (this->*part).moments = record.take<Moments>();
  }
  round(pool);
}

}  // namespace zubda::encoders
