#pragma once

#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/encoder_rows.h"

namespace zubda::cpu {

enum class Multiplying {
  kFloats,
  kBytes,
  kHalves,     ///< Both sides are widened, since x86's older byte multiply could saturate.
  kShortSums,  ///< That multiply, with kLongRun words added in 16 bits.
};

template <typename Isa>
constexpr bool kSaturates = !Isa::kDotTakesUnsigned && requires {
  &Isa::dot_halves;
};

template <typename Isa>
constexpr size_t kPanelParts = Isa::kLanes == 8 ? 2 : 4;

/// EncoderProduct, for kParts vectors of a panel. A tile is 6 rows by 4 vectors, or by 2 with AVX2's 16
/// registers.
template <typename Isa, Multiplying kHow, size_t kParts = kPanelParts<Isa>>
struct EncoderTiles {
  static constexpr bool kCodes = kHow != Multiplying::kFloats;
  static constexpr bool kWide = kHow == Multiplying::kHalves;
  static constexpr CodeForm kForm = kWide                                       ? CodeForm::kWide
                                    : Isa::kDotTakesUnsigned || kSaturates<Isa> ? CodeForm::kUnsigned
                                                                                : CodeForm::kSigned;
  using F32 = typename Isa::F32;
  using I32 = typename Isa::I32;
  using Bytes = typename Isa::Bytes;
  using Sum = std::conditional_t<kCodes, I32, F32>;
  using Operand = std::conditional_t<kCodes, Bytes, F32>;

  static constexpr size_t kChannels = kParts * Isa::kLanes;
  static constexpr size_t kPanelChannels = kPanelParts<Isa> * Isa::kLanes;
  static constexpr size_t kMostRows = Isa::kTileRows == 1 ? 1 : 6;
  static constexpr size_t kPartBytes = Isa::kLanes * (kWide ? 2 : 4);
  static constexpr size_t kWordBytes = kPanelParts<Isa> * kPartBytes;  ///< Of a panel, for one word of input.
  /// All rows pass through this much of a panel, which stays in the L2 cache, before the next part.
  static constexpr size_t kChunkWords = (96 << 10) / kWordBytes;

  struct Chunk {
    const size_t* offsets;
    size_t segments;
    size_t skipped;  ///< The bytes of each segment that earlier chunks have taken.
    size_t words;
    const std::byte* weights;
    bool first;
  };

  ZUBDA_INLINE static Operand load_weights(const std::byte* from) {
    if constexpr (kWide) {
      return Isa::widen_bytes(from);
    } else {
      return load<Operand>(from);
    }
  }

  ZUBDA_INLINE static void add_word(Sum (&sums)[kParts], const std::byte* word,
                                    const Operand (&weights)[kParts]) {
    if constexpr (kCodes) {
      const auto input = Bytes(I32{} + load<int32_t>(word));
      unrolled<kParts>([&](auto part) ZUBDA_INLINE_LAMBDA {
        if constexpr (kWide) {
          Isa::dot_halves(sums[part], input, weights[part]);
        } else {
          Isa::dot(sums[part], input, weights[part]);
        }
      });
    } else {
      const F32 input = Isa::broadcast(load<float>(word));
      unrolled<kParts>([&](auto part)
                           ZUBDA_INLINE_LAMBDA { add_product<Isa>(sums[part], weights[part], input); });
    }
  }

  /// Prefetches `ahead_step` bytes from `ahead` on for each word.
  template <size_t kRows>
  [[gnu::noinline]] static void tile(const Chunk& chunk, const std::byte* const* rows, float* kept,
                                     const std::byte* ahead, size_t ahead_step) {
    Sum sums[kRows][kParts];
    const std::byte* in[kRows];
    unrolled<kRows>([&](auto row) ZUBDA_INLINE_LAMBDA { in[row] = rows[row]; });
    unrolled<kRows * kParts>([&](auto i) ZUBDA_INLINE_LAMBDA { sums[i / kParts][i % kParts] = Sum{}; });
    if (!chunk.first) {
      unrolled<kRows * kParts>([&](auto i) ZUBDA_INLINE_LAMBDA {
        sums[i / kParts][i % kParts] = reinterpret_cast<const Sum*>(kept)[i];
      });
    }
    const std::byte* weights = chunk.weights;
    const size_t segment_bytes = 4 * chunk.words;
    for (size_t segment = 0; segment < chunk.segments; ++segment) {
      const size_t start = chunk.offsets[segment] + chunk.skipped;
      size_t at = start;
      do {
        __builtin_prefetch(ahead, 0, kIntoL2);
        ahead += ahead_step;
        Operand column[kParts];
        unrolled<kParts>(
            [&](auto part) ZUBDA_INLINE_LAMBDA { column[part] = load_weights(weights + part * kPartBytes); });
        unrolled<kRows>([&](auto row) ZUBDA_INLINE_LAMBDA { add_word(sums[row], in[row] + at, column); });
        weights += kWordBytes;
      } while ((at += 4) != start + segment_bytes);
    }
    unrolled<kRows * kParts>(
        [&](auto i) ZUBDA_INLINE_LAMBDA { reinterpret_cast<Sum*>(kept)[i] = sums[i / kParts][i % kParts]; });
  }

  /// The registers hold the sums of 16 bits, so those of 32 stay in the L1 cache.
  template <size_t kRows>
  [[gnu::noinline]] static void short_tile(const Chunk& chunk, const std::byte* const* rows, float* kept,
                                           const std::byte* ahead, size_t ahead_step) {
    static constexpr I32 kZeros[kRows * kParts] = {};
    auto* const sums = reinterpret_cast<I32*>(kept);
    const I32* earlier = chunk.first ? kZeros : sums;
    const std::byte* in[kRows];
    unrolled<kRows>([&](auto row) ZUBDA_INLINE_LAMBDA { in[row] = rows[row]; });
    const std::byte* weights = chunk.weights;
    for (size_t segment = 0; segment < chunk.segments; ++segment) {
      size_t at = chunk.offsets[segment] + chunk.skipped;
      for (const size_t end = at + 4 * chunk.words; at != end; at += 4 * kLongRun, earlier = sums) {
        Bytes pairs[kRows][kParts];
        unrolled<kLongRun>([&](auto word) ZUBDA_INLINE_LAMBDA {
          __builtin_prefetch(ahead, 0, kIntoL2);
          ahead += ahead_step;
          Bytes column[kParts];
          unrolled<kParts>([&](auto part) ZUBDA_INLINE_LAMBDA {
            column[part] = load<Bytes>(weights + part * kPartBytes);
          });
          unrolled<kRows>([&](auto row) ZUBDA_INLINE_LAMBDA {
            const auto input = Bytes(I32{} + load<int32_t>(in[row] + at + 4 * word));
            unrolled<kParts>([&](auto part) ZUBDA_INLINE_LAMBDA {
              if (word == 0) pairs[row][part] = Isa::multiply_pairs(input, column[part]);
              if (word != 0) Isa::add_pairs(pairs[row][part], input, column[part]);
              Isa::settle(pairs[row][part]);
            });
          });
          weights += kWordBytes;
        });
        unrolled<kRows * kParts>([&](auto i) ZUBDA_INLINE_LAMBDA {
          sums[i] = earlier[i] + Isa::widen_pairs(pairs[i / kParts][i % kParts]);
        });
      }
    }
  }

  template <size_t kRows = kMostRows, typename... Arguments>
  ZUBDA_INLINE static void tile_of(size_t rows, const Arguments&... arguments) {
    if constexpr (kRows > 1) {
      if (rows < kRows) return tile_of<kRows - 1>(rows, arguments...);
    }
    if constexpr (kHow == Multiplying::kShortSums) {
      short_tile<kRows>(arguments...);
    } else {
      tile<kRows>(arguments...);
    }
  }

  ZUBDA_INLINE static F32 scaled(const float* sum, const float* tail, Grid grid) {
    const F32 bias = load<F32>(tail + kTailBias * kPanelChannels);
    if constexpr (kCodes) {
      const int32_t zero = grid.zero - (kForm == CodeForm::kSigned ? 128 : 0);
      const I32 exact = load<I32>(sum) - load<I32>(tail + kTailWeightSums * kPanelChannels) * zero;
      return Isa::fma(__builtin_convertvector(exact, F32),
                      load<F32>(tail + kTailScales * kPanelChannels) * grid.scale, bias);
    } else {
      return load<F32>(sum) + bias;
    }
  }

  [[gnu::noinline]] static void finish(const EncoderProduct& product, size_t first, size_t count,
                                       const float* sums) {
    const EncoderRows out = product.out;
    const EncoderRows residual = product.residual;
    const float* const tail = product.tail;
    const Activation activation = product.activation;
    const float inverse = 1 / out.grid.scale;
    const auto zero = static_cast<float>(out.grid.zero);
    for (size_t row = first; row < first + count; ++row, sums += kChannels) {
      if (tail == nullptr) {
        std::memcpy(out.data + 4 * row * out.stride, sums, 4 * kChannels);
        continue;
      }
      const Grid grid = kCodes ? product.grids[row] : Grid();
      F32 values[kParts];
      const auto each = [&](const auto& step) ZUBDA_INLINE_LAMBDA {
        unrolled<kParts>([&](auto part) ZUBDA_INLINE_LAMBDA { step(values[part], part * Isa::kLanes); });
      };
      each([&](F32& x, size_t at) ZUBDA_INLINE_LAMBDA { x = scaled(sums + at, tail + at, grid); });
      const size_t from = row * residual.stride;
      if (residual.coded) {
        each([&](F32& x, size_t at)
                 ZUBDA_INLINE_LAMBDA { x += load_codes<Isa>(residual.data + from + at, residual.grid); });
      } else if (residual.data != nullptr) {
        each([&](F32& x, size_t at) ZUBDA_INLINE_LAMBDA { x += load<F32>(residual.data + 4 * (from + at)); });
      }
      with_activation<Isa>(activation, [&](const auto& function) ZUBDA_INLINE_LAMBDA {
        each([&](F32& x, size_t at) ZUBDA_INLINE_LAMBDA {
          x = function(x) * load<F32>(tail + kTailFactors * kPanelChannels + at);
        });
      });
      const size_t to = row * out.stride;
      if (out.coded) {
        each([&](F32& x, size_t at)
                 ZUBDA_INLINE_LAMBDA { store_codes<Isa>(out.data + to + at, x, inverse, zero); });
      } else {
        each([&](F32& x, size_t at) ZUBDA_INLINE_LAMBDA { store(out.data + 4 * (to + at), x); });
      }
    }
  }

  ZUBDA_INLINE static void run_chunk(const EncoderProduct& product, const Chunk& chunk, bool last) {
    const size_t tiles = divide_up(product.count, kMostRows);
    const size_t words = chunk.segments * chunk.words;
    // The tiles share the prefetching of the next chunk.
    const size_t ahead_step = smaller(kCacheLineBytes, divide_up(kWordBytes, tiles));
    const std::byte* ahead = last ? product.upcoming : chunk.weights + words * kWordBytes;
    const size_t fewest = product.count / tiles;
    const size_t taller = product.count % tiles;
    for (size_t index = 0, first = 0; index < tiles; ++index, ahead += ahead_step * words) {
      const size_t count = fewest + (index < taller ? 1 : 0);
      float* sums = product.scratch + (chunk.first && last ? 0 : first * kChannels);
      tile_of(count, chunk, product.rows + first, sums, ahead, ahead_step);
      if (last) finish(product, first, count, sums);
      first += count;
    }
  }

  static void run_whole(const EncoderProduct& product) {
    const bool whole = product.segments * product.words <= kChunkWords;
    const size_t segments = whole ? product.segments : 1;
    const size_t piece = round_up(divide_up(product.words, divide_up(product.words, kChunkWords)), kLongRun);
    for (size_t segment = 0; segment < product.segments; segment += segments) {
      for (size_t word = 0; word < product.words; word += piece) {
        const Chunk chunk = {product.offsets + segment,
                             segments,
                             4 * word,
                             smaller(piece, product.words - word),
                             product.panel + (segment * product.words + word) * kWordBytes,
                             segment + word == 0};
        run_chunk(product, chunk, segment + segments == product.segments && word + piece >= product.words);
      }
    }
  }

  static void run(const EncoderProduct& product) {
    if constexpr (kChannels > kChannelMultiple) {
      EncoderProduct part = product;
      for (size_t at = 0; product.channels < kChannels && at < product.channels; at += Isa::kLanes) {
        EncoderTiles<Isa, kHow, 1>::run_whole(part);
        part.panel += kPartBytes;
        if (part.tail != nullptr) part.tail += Isa::kLanes;
        if (part.residual.data != nullptr) part.residual.data += Isa::kLanes * (part.residual.coded ? 1 : 4);
        part.out.data += Isa::kLanes * (part.out.coded ? 1 : 4);
      }
      if (product.channels < kChannels) return;
    }
    run_whole(product);
  }
};

/// Eight vectors of sums hide the latency of the multiply-adds.
template <typename Isa>
void multiply_depthwise(const EncoderProduct& product) {
  using F32 = typename Isa::F32;
  constexpr size_t kParts = kChannelMultiple / Isa::kLanes;
  constexpr size_t kRows = 8 / kParts;
  using Tiles = EncoderTiles<Isa, Multiplying::kFloats, kParts>;
  for (size_t first = 0; first < product.count; first += kRows) {
    const std::byte* in[kRows];
    unrolled<kRows>([&](auto row) ZUBDA_INLINE_LAMBDA {
      in[row] = product.rows[smaller(first + row, product.count - 1)];
    });
    F32 sums[kRows * kParts];
    unrolled<kRows * kParts>([&](auto i) ZUBDA_INLINE_LAMBDA { sums[i] = F32{}; });
    for (size_t tap = 0; tap < product.segments; ++tap) {
      unrolled<kParts>([&](auto part) ZUBDA_INLINE_LAMBDA {
        const auto weights = load<F32>(product.panel + tap * Tiles::kWordBytes + part * sizeof(F32));
        const size_t at = product.offsets[tap] + part * sizeof(F32);
        unrolled<kRows>([&](auto row) ZUBDA_INLINE_LAMBDA {
          sums[row * kParts + part] = Isa::fma(weights, load<F32>(in[row] + at), sums[row * kParts + part]);
        });
      });
    }
    float* const kept = product.scratch + first * kChannelMultiple;
    unrolled<kRows * kParts>([&](auto i) ZUBDA_INLINE_LAMBDA { store(kept + i * Isa::kLanes, sums[i]); });
  }
  Tiles::finish(product, 0, product.count, product.scratch);
}

template <typename Isa, Multiplying kWithoutDot>
constexpr CodeProduct code_product() {
  using Tiles = EncoderTiles<Isa, kSaturates<Isa> ? kWithoutDot : Multiplying::kBytes>;
  return {Tiles::kForm, Tiles::run};
}

template <typename Isa, typename IntegerIsa>
constexpr EncoderKernels kEncoderKernels = {
    .panel_channels = kPanelParts<Isa>* Isa::kLanes,
    .code_products = {code_product<IntegerIsa, Multiplying::kHalves>(),
                      code_product<IntegerIsa, Multiplying::kBytes>(),
                      code_product<IntegerIsa, Multiplying::kShortSums>()},
    .multiply_floats = EncoderTiles<Isa, Multiplying::kFloats>::run,
    .multiply_depthwise = multiply_depthwise<Isa>,
    .read = read_rows<Isa>,
    .round = round_to_codes<Isa>,
    .widen_range = widen_range<Isa>,
    .soften = soften<Isa>};

}  // namespace zubda::cpu
