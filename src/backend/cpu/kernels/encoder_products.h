#pragma once

#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/encoder_rows.h"

namespace zubda::cpu {

/// x86's older byte multiply saturates at 16 bits, so without VNNI both sides are widened.
template <typename Isa>
constexpr CodeForm kCodeForm = Isa::kDotTakesUnsigned ? CodeForm::kUnsigned : requires {
  &Isa::dot_halves;
}
? CodeForm::kWide : CodeForm::kSigned;

/// EncoderProduct, for floats or codes. A tile is 6 rows by 4 vectors, or by 2 with AVX2's 16 registers.
template <typename Isa, bool kCodes>
struct EncoderTiles {
  using F32 = typename Isa::F32;
  using I32 = typename Isa::I32;
  using Bytes = typename Isa::Bytes;
  using Sum = std::conditional_t<kCodes, I32, F32>;
  using Operand = std::conditional_t<kCodes, Bytes, F32>;

  static constexpr size_t kParts = Isa::kLanes == 8 ? 2 : 4;
  static constexpr size_t kChannels = kParts * Isa::kLanes;
  static constexpr size_t kMostRows = Isa::kTileRows == 1 ? 1 : 6;
  static constexpr bool kWide = kCodes && kCodeForm<Isa> == CodeForm::kWide;
  static constexpr size_t kWordBytes = kChannels * (kWide ? 2 : 4);  ///< Of a panel, for one word of input.
  /// All rows pass through this much of a panel, which stays in the L2 cache, before the next part.
  static constexpr size_t kChunkWords = (96 << 10) / kWordBytes;

  struct Chunk {
    size_t offset;  ///< In a row's input.
    size_t segments;
    size_t words;
    size_t segment_step;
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
    const size_t step = chunk.segment_step;
    for (size_t start = chunk.offset, left = chunk.segments; left != 0; --left, start += step) {
      size_t at = start;
      do {
        __builtin_prefetch(ahead, 0, kIntoL2);
        ahead += ahead_step;
        Operand column[kParts];
        unrolled<kParts>([&](auto part) ZUBDA_INLINE_LAMBDA {
          column[part] = load_weights(weights + part * kWordBytes / kParts);
        });
        unrolled<kRows>([&](auto row) ZUBDA_INLINE_LAMBDA { add_word(sums[row], in[row] + at, column); });
        weights += kWordBytes;
      } while ((at += 4) != start + segment_bytes);
    }
    unrolled<kRows * kParts>(
        [&](auto i) ZUBDA_INLINE_LAMBDA { reinterpret_cast<Sum*>(kept)[i] = sums[i / kParts][i % kParts]; });
  }

  template <size_t kRows = kMostRows, typename... Arguments>
  ZUBDA_INLINE static void tile_of(size_t rows, const Arguments&... arguments) {
    if constexpr (kRows > 1) {
      if (rows < kRows) return tile_of<kRows - 1>(rows, arguments...);
    }
    tile<kRows>(arguments...);
  }

  ZUBDA_INLINE static F32 scaled(const float* sum, const float* tail, Grid grid) {
    const F32 bias = load<F32>(tail + kTailBias * kChannels);
    if constexpr (kCodes) {
      const int32_t zero = grid.zero - (kCodeForm<Isa> == CodeForm::kSigned ? 128 : 0);
      const I32 exact = load<I32>(sum) - load<I32>(tail + kTailWeightSums * kChannels) * zero;
      return Isa::fma(__builtin_convertvector(exact, F32),
                      load<F32>(tail + kTailScales * kChannels) * grid.scale, bias);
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
        each([&](F32& x, size_t at)
                 ZUBDA_INLINE_LAMBDA { x = function(x) * load<F32>(tail + kTailFactors * kChannels + at); });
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

  static void run(const EncoderProduct& product) {
    const bool whole = product.segments * product.words <= kChunkWords;
    const size_t segments = whole ? product.segments : 1;
    const size_t piece = divide_up(product.words, divide_up(product.words, kChunkWords));
    for (size_t segment = 0; segment < product.segments; segment += segments) {
      for (size_t word = 0; word < product.words; word += piece) {
        const Chunk chunk = {segment * product.segment_step + 4 * word,
                             segments,
                             smaller(piece, product.words - word),
                             product.segment_step,
                             product.panel + (segment * product.words + word) * kWordBytes,
                             segment + word == 0};
        run_chunk(product, chunk, segment + segments == product.segments && word + piece >= product.words);
      }
    }
  }
};

template <typename Isa, typename IntegerIsa>
constexpr EncoderKernels kEncoderKernels = {.panel_channels = EncoderTiles<Isa, false>::kChannels,
                                            .code_form = kCodeForm<IntegerIsa>,
                                            .multiply_floats = EncoderTiles<Isa, false>::run,
                                            .multiply_codes = EncoderTiles<IntegerIsa, true>::run,
                                            .round = round_to_codes<Isa>,
                                            .widen_range = widen_range<Isa>,
                                            .soften = soften<Isa>};

}  // namespace zubda::cpu
