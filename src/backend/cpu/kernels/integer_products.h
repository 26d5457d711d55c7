#pragma once

#include "backend/cpu/kernels/quant_readers.h"

// For these an instruction set adds:
//
//   kIntegerTileRows     tokens in a register tile
//   dot(sum, w, a)       adds four products of bytes to each 32-bit lane; w is from 0 to 127, and a is signed
//   kDotTakesUnsigned    whether w may be up to 255. If not, it also needs:
//   dot_signed           the same for w from -127 to 127

namespace zubda::cpu {

/// The integer sums of one group for kTokens tokens and kParts vectors of rows. kFull is for weights of 8
/// bits.
template <typename Isa, bool kFull, size_t kTokens, size_t kParts = Isa::kPerColumn>
struct GroupSums {
  using Bytes = typename Isa::Bytes;
  using I32 = typename Isa::I32;
  using U32 = typename Isa::U32;

  ZUBDA_INLINE GroupSums(const InputGroup* first, size_t step) : in(first), stride(step) {
    constexpr uint32_t kOffsets = !kFull ? 1 : Isa::kDotTakesUnsigned ? 2 : 0;
    unrolled<kTokens * kParts>([&](auto i) ZUBDA_INLINE_LAMBDA {
      sums[i / kParts][i % kParts] =
          I32(U32{} + kOffsets * static_cast<uint32_t>(in[i / kParts * stride].offset));
    });
  }

  /// weights(part) gives the quad's vectors.
  ZUBDA_INLINE void add_quad(size_t quad, const auto& weights) {
    const auto input = [&](size_t token) ZUBDA_INLINE_LAMBDA {
      return Bytes(U32{} + load<uint32_t>(in[token * stride].values + 4 * quad));
    };
    const auto add = [](I32& sum, Bytes w, Bytes a) ZUBDA_INLINE_LAMBDA {
      if constexpr (kFull && !Isa::kDotTakesUnsigned) {
        Isa::dot_signed(sum, w, a);
      } else {
        Isa::dot(sum, w, a);
      }
    };
    // Whichever operand takes fewer registers is the one that is held.
    Bytes held[smaller(kTokens, kParts)];
    if constexpr (kTokens <= kParts) {
      unrolled<kTokens>([&](auto token) ZUBDA_INLINE_LAMBDA { held[token] = input(token); });
      unrolled<kParts>([&](auto part) ZUBDA_INLINE_LAMBDA {
        Bytes w = weights(part);
        if constexpr (requires { Isa::pin(w); }) Isa::pin(w);
        unrolled<kTokens>([&](auto token) ZUBDA_INLINE_LAMBDA { add(sums[token][part], w, held[token]); });
      });
    } else {
      unrolled<kParts>([&](auto part) ZUBDA_INLINE_LAMBDA { held[part] = weights(part); });
      unrolled<kTokens>([&](auto token) ZUBDA_INLINE_LAMBDA {
        const Bytes a = input(token);
        unrolled<kParts>([&](auto part) ZUBDA_INLINE_LAMBDA { add(sums[token][part], held[part], a); });
      });
    }
  }

  /// Adds to out[kTokens][32].
  ZUBDA_INLINE void finish(const auto& scales, float* out) const {
    using F32 = typename Isa::F32;
    unrolled<kParts>([&](auto part) ZUBDA_INLINE_LAMBDA {
      const F32 weight_scales = scales(part);
      unrolled<kTokens>([&](auto token) ZUBDA_INLINE_LAMBDA {
        float* to = out + token * kPanelRows + part * Isa::kLanes;
        store(to, Isa::fma(__builtin_convertvector(sums[token][part], F32),
                           weight_scales * in[token * stride].scale, load<F32>(to)));
      });
    });
  }

  const InputGroup* in;
  size_t stride;
  I32 sums[kTokens][kParts];
};

/// Where the registers cannot hold the sums of all 32 rows, it passes over each group once for each share of
/// them.
template <typename Isa, size_t kRow, size_t kTokens>
void multiply_quantized(const std::byte* panel, size_t groups, const InputGroup* in, float* out) {
  using Reader = QuantReader<Isa, kRow>;
  constexpr int kBits = kQuantizedFormats[kRow].bits;
  constexpr size_t kGroupBytes = quant::group_bytes(kBits);
  constexpr size_t kParts =
      smaller(Reader::kMostParts, (Isa::kManyRegisters ? 16 : 8) / std::bit_ceil(kTokens));
  // One token's code is short enough to unroll further.
  constexpr size_t kRoundQuads = kTokens == 1 ? quant::kQuads : Reader::kPeriod;
  constexpr size_t kRoundBytes = kGroupBytes * kParts / Isa::kPerColumn * kRoundQuads / quant::kQuads;
  std::memset(out, 0, kTokens * kPanelRows * sizeof(float));
  prefetch_weights<quant::kPanelHeaderBytes>(panel);
  const std::byte* group = panel + quant::kPanelHeaderBytes;
  const std::byte* fetched = group;
  for (size_t index = 0; index < groups; ++index, group += kGroupBytes) {
#pragma GCC unroll 1
    for (size_t share = 0; share < Isa::kPerColumn; share += kParts) {
      const InputGroup* inputs = in + index;
      asm("" : "+r"(inputs));  // Or the compiler would broadcast them all once, into memory.
      GroupSums<Isa, kBits == 8, kTokens, kParts> sums(inputs, groups);
#pragma GCC unroll 1
      for (size_t from = 0; from < quant::kQuads; from += kRoundQuads, fetched += kRoundBytes) {
        unrolled<kRoundQuads>([&](auto quad) ZUBDA_INLINE_LAMBDA {
          using Lines = LineShare<kRoundBytes, kRoundQuads, quad>;
          prefetch_weights<Lines::kBytes>(fetched + Lines::kOffset);
          // On from the L2 cache: with so much work for each line, the core does not reach the next one
          // early.
          prefetch<Lines::kBytes>(fetched + Lines::kOffset + kPrefetchBytes / (kTokens == 1 ? 8 : 4));
          sums.add_quad(from + Reader::quad_at(quad), [&](size_t part) ZUBDA_INLINE_LAMBDA {
            return Reader::template weights<Reader::quad_at(quad)>(group, share + part, from);
          });
        });
      }
      sums.finish([&](size_t part)
                      ZUBDA_INLINE_LAMBDA { return group_scales<Isa>(panel, group, share + part); },
                  out + share * Isa::kLanes);
    }
  }
}

template <typename Isa, size_t kRow>
void decode_groups(const std::byte* panel, size_t first, size_t groups, DecodedGroup* out) {
  using Reader = QuantReader<Isa, kRow>;
  constexpr int kBits = kQuantizedFormats[kRow].bits;
  constexpr size_t kPartBytes = quant::group_bytes(kBits) / Isa::kPerColumn;
  const std::byte* group = panel + quant::kPanelHeaderBytes + first * quant::group_bytes(kBits);
  for (DecodedGroup* end = out + groups; out != end; ++out, group += quant::group_bytes(kBits)) {
#pragma GCC unroll 1
    for (size_t part = 0; part < Isa::kPerColumn; ++part) {
      store(out->scales + part * Isa::kLanes, group_scales<Isa>(panel, group, part));
      unrolled<quant::kQuads>([&](auto quad) ZUBDA_INLINE_LAMBDA {
        using Lines = LineShare<kPartBytes, quant::kQuads, quad>;
        prefetch_again<Lines::kBytes>(group + part * kPartBytes + Lines::kOffset);
        store(out->quads[Reader::quad_at(quad)] + part * sizeof(typename Isa::Bytes),
              Reader::template weights<Reader::quad_at(quad)>(group, part));
      });
    }
  }
}

/// A tile of `tokens`, which is at most kTokens. Prefetches `lines` for each group, and the next tile's
/// inputs.
template <typename Isa, bool kFull, size_t kTokens = Isa::kIntegerTileRows>
ZUBDA_INLINE void multiply_integer_tile(const DecodedGroup* block, size_t groups, const InputGroup* in,
                                        size_t tokens, float* out, const std::byte*& upcoming, size_t lines) {
  if constexpr (kTokens > 1) {
    if (tokens < kTokens)
      return multiply_integer_tile<Isa, kFull, kTokens - 1>(block, groups, in, tokens, out, upcoming, lines);
  }
  for (size_t index = 0; index < groups; ++index) {
    const DecodedGroup& group = block[index];
    asm("" : "+r"(out));  // Or the compiler would hold the outputs in registers that the sums need.
    for (size_t line = 0; line < lines; ++line, upcoming += kCacheLineBytes)
      __builtin_prefetch(upcoming, 0, kIntoL2);
    prefetch<kTokens * sizeof(InputGroup)>(in + kTokens * (kBlockGroups + index));
    GroupSums<Isa, kFull, kTokens> sums(in + index, kBlockGroups);
#pragma GCC unroll 2
    for (size_t quad = 0; quad < quant::kQuads; ++quad) {
      sums.add_quad(quad, [&](size_t part) ZUBDA_INLINE_LAMBDA {
        return load<typename Isa::Bytes>(group.quads[quad] + part * sizeof(typename Isa::Bytes));
      });
    }
    sums.finish([&](size_t part)
                    ZUBDA_INLINE_LAMBDA { return load_floats<Isa>(group.scales + part * Isa::kLanes); },
                out);
  }
}

template <typename Isa, bool kFull>
void multiply_integer_block(const DecodedGroup* block, size_t groups, const InputGroup* in, size_t tokens,
                            bool accumulate, float* sums, const std::byte* upcoming, size_t upcoming_bytes) {
  constexpr size_t kRows = Isa::kIntegerTileRows;
  if (!accumulate) std::memset(sums, 0, tokens * kPanelRows * sizeof(float));
  const size_t lines = divide_up(upcoming_bytes, kCacheLineBytes * groups * divide_up(tokens, kRows));
  for (size_t token = 0; token < tokens; token += kRows) {
    multiply_integer_tile<Isa, kFull>(block, groups, in + token * kBlockGroups, tokens - token,
                                      sums + token * kPanelRows, upcoming, lines);
  }
}

template <typename Isa, size_t kRow>
constexpr IntegerFormatKernels kIntegerFormatKernels = {
    {multiply_quantized<Isa, kRow, 1>, multiply_quantized<Isa, kRow, 2>, multiply_quantized<Isa, kRow, 3>,
     multiply_quantized<Isa, kRow, 4>},
    decode_groups<Isa, kRow>,
    multiply_integer_block<Isa, kQuantizedFormats[kRow].bits == 8>};

template <typename Isa>
constexpr IntegerKernels kIntegerKernels = {
    for_each_quantized_format([]<size_t kRow>() { return kIntegerFormatKernels<Isa, kRow>; }),
    round_input<Isa>};

}  // namespace zubda::cpu
