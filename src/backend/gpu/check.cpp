#include "backend/gpu/check.h"

#include <cmath>
#include <random>

#include "backend/cpu/cpu_backend.h"
#include "backend/gpu/device_harness.h"
#include "base/error.h"
#include "base/float16.h"

namespace zubda::gpu {
namespace {

constexpr size_t kWidth = 136;
constexpr size_t kPositions = 260;
constexpr Attention kAttention = {{KvType::kF16, 1, 8, 8}, 2, 0.4F};

std::vector<float> noise(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

Matrix noisy_matrix(BackendHarness& harness, const Format& format, size_t rows, size_t columns) {
  const std::vector<float> values = noise(rows * columns, 1);
  if (format.type == DType::kF32) return harness.matrix(format, values, columns);
  std::vector<uint16_t> bits(values.size());
  std::ranges::transform(values, bits.begin(), format.type == DType::kF16 ? float_to_f16 : float_to_bf16);
  return harness.matrix(format, bits, columns);
}

std::vector<float> run_rows(BackendHarness& harness) {
  const Rows rows = harness.upload(noise(3 * kWidth, 2), kWidth);
  const Rows other = harness.rows(3, kWidth);
  harness->embed(noisy_matrix(harness, format_of(FormatId::kQ4), 40, kWidth), std::vector{39, 0, 7}, 2,
                 other);
  harness->add(other, rows);
  harness->normalize(rows, {harness.upload(noise(kWidth, 3), kWidth).buffer, {}, kWidth, 1e-5F}, rows);
  harness->rotate(rows, {8}, harness.upload(noise(3 * 8, 4), 8));
  return harness.download(rows);
}

std::vector<float> run_attention(BackendHarness& harness, KvType type) {
  Attention attention = kAttention;
  attention.layout.type = type;
  std::vector<Buffer> pages;
  while (pages.size() * kPagePositions < kPositions)
    pages.push_back(harness.buffer(attention.layout.page_bytes()));
  const KvSpan all = {0, kPositions, 0, pages};
  harness->store_kv(harness.upload(noise(kPositions * 8, 5), 8), harness.upload(noise(kPositions * 8, 6), 8),
                    attention.layout, {&all, 1});
  const KvSpan last = {0, 2, kPositions - 2, pages};
  const Rows out = harness.rows(2, 16);
  harness->attend(harness.upload(noise(2 * 16, 7), 16), attention, {&last, 1}, out);
  return harness.download(out);
}

/// One token, which takes the second of two experts.
std::vector<float> run_experts(BackendHarness& harness) {
  const auto linear = [&](size_t rows, size_t columns) {
    return Linear{noisy_matrix(harness, format_of(FormatId::kExact), rows, columns), {}};
  };
  const Mlp expert = {{}, linear(40, kWidth), linear(kWidth, 40)};
  const Mlp experts[] = {expert, expert};
  const Mixture mixture = {experts,
                           Activation::kSilu,
                           harness.buffer(sizeof(WeightedRow)),
                           harness.upload(noise(kWidth, 8), kWidth),
                           harness.rows(1, 40),
                           harness.rows(1, kWidth),
                           harness.upload(noise(kWidth, 9), kWidth),
                           1};
  harness->route(harness.upload(std::vector{0.0F, 1.0F}, 2), {2, 1}, {}, mixture.choices);
  if (harness->can_mix(experts, 1)) {
    harness->mix(mixture);
  } else {
    WeightedRow choice = {};
    harness->read(mixture.choices, std::as_writable_bytes(std::span(&choice, 1)));
    harness.project(mixture.in, expert.expansion(mixture.activation, mixture.expanded));
    harness.project(mixture.expanded, {&expert.down, mixture.out, true, choice.weight});
  }
  return harness.download(mixture.out);
}

}  // namespace

void check_against_cpu(Device& device, bool strict) {
  constexpr size_t kTokens[] = {1, 11, kMostFusedTokens + 1};
  ThreadPool one_thread(1);
  const auto compare = [&](const std::string& operation, float tolerance, const auto& run) {
    HostHarness cpu(make_cpu_backend(cpu::choose_instruction_set("auto"), one_thread));
    DeviceHarness own(device, strict, 256 << 10,
                      {kMostFusedTokens + 1, kWidth, kWidth, kAttention, kPositions, 1});
    const std::vector<float> expected = run(cpu);
    const std::vector<float> found = run(own);
    float peak = 0;
    for (const float value : expected) peak = std::max(peak, std::abs(value));
    for (size_t i = 0; i < expected.size(); ++i) {
      if (std::abs(found[i] - expected[i]) <= tolerance * peak) continue;
      fail(
          "--device {} ({}) is refused: for {} it gave {} where the CPU gives {}; update its driver, or "
          "choose another device",
          device.facts().id, device.facts().name, operation, found[i], expected[i]);
    }
  };
  compare("lookups, norms and rotations", 1e-4F, run_rows);
  for (const KvType type : {KvType::kF16, KvType::kF32, KvType::kQ8})
    compare("attention", 1e-4F, [&](BackendHarness& harness) { return run_attention(harness, type); });
  compare("experts", 1e-4F, run_experts);
  for (size_t id = 0; id < kFormatCount; ++id) {
    const Format& format = format_of(static_cast<FormatId>(id));
    // Tensor cores keep 11 bits of each factor.
    compare(fmt::format("products with {} weights", format.name), 3e-3F, [&](BackendHarness& harness) {
      const Matrix matrix = noisy_matrix(harness, format, 40, kWidth);
      std::vector<float> all;
      for (const size_t tokens : kTokens)
        std::ranges::copy(harness.product(matrix, noise(tokens * kWidth, 10)), std::back_inserter(all));
      return all;
    });
  }
}

}  // namespace zubda::gpu
