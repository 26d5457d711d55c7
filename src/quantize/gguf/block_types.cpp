#include "formats/blocks/unpacker.h"
#include "quantize/gguf/block_codes.h"
#include "quantize/gguf/block_rounding.h"

// Each packer writes into zeros.

namespace zubda::gguf {
namespace {

void put_f16(uint16_t bits, uint8_t* out) { std::memcpy(out, &bits, sizeof bits); }

/// Of `count` codes, `width` bits from bit `from` on. Codes `apart` columns apart share a byte.
void put_plane(const BlockCodes& in, size_t count, int from, int width, size_t apart, uint8_t* out) {
  const size_t sharing = 8 / width;
  for (size_t i = 0; i < count; ++i) {
    out[i / (apart * sharing) * apart + i % apart] |= (in.codes[i] >> from & ((1 << width) - 1))
                                                      << i / apart % sharing * width;
  }
}

void pack_q2_k(const BlockCodes& in, uint8_t* out) {
  for (size_t span = 0; span < 16; ++span) out[span] = in.scales[span] | in.minimums[span] << 4;
  put_plane(in, 256, 0, 2, 32, out + 16);
  put_f16(in.scale, out + 80);
  put_f16(in.minimum, out + 82);
}

void pack_q3_k(const BlockCodes& in, uint8_t* out) {
  put_plane(in, 256, 2, 1, 32, out);
  put_plane(in, 256, 0, 2, 32, out + 32);
  for (size_t span = 0; span < 16; ++span) {
    const int code = in.scales[span] + 32;
    out[96 + span % 8] |= (code & 15) << span / 8 * 4;
    out[104 + span % 4] |= code >> 4 << span / 4 * 2;
  }
  put_f16(in.scale, out + 108);
}

void put_six_bit_scales(const BlockCodes& in, uint8_t* out) {
  put_f16(in.scale, out);
  put_f16(in.minimum, out + 2);
  for (size_t i = 0; i < 4; ++i) {
    out[4 + i] = in.scales[i] | in.scales[4 + i] >> 4 << 6;
    out[8 + i] = in.minimums[i] | in.minimums[4 + i] >> 4 << 6;
    out[12 + i] = (in.scales[4 + i] & 15) | (in.minimums[4 + i] & 15) << 4;
  }
}

void pack_q4_k(const BlockCodes& in, uint8_t* out) {
  put_six_bit_scales(in, out);
  put_plane(in, 256, 0, 4, 32, out + 16);
}

void pack_q5_k(const BlockCodes& in, uint8_t* out) {
  put_six_bit_scales(in, out);
  put_plane(in, 256, 4, 1, 32, out + 16);
  put_plane(in, 256, 0, 4, 32, out + 48);
}

void pack_q6_k(const BlockCodes& in, uint8_t* out) {
  put_plane(in, 256, 0, 4, 64, out);
  put_plane(in, 256, 4, 2, 32, out + 128);
  std::memcpy(out + 192, in.scales, 16);
  put_f16(in.scale, out + 208);
}

void pack_q4_0(const BlockCodes& in, uint8_t* out) {
  put_f16(in.scale, out);
  put_plane(in, 32, 0, 4, 16, out + 2);
}

void pack_q5_0(const BlockCodes& in, uint8_t* out) {
  put_f16(in.scale, out);
  put_plane(in, 32, 4, 1, 1, out + 2);
  put_plane(in, 32, 0, 4, 16, out + 6);
}

void pack_q8_0(const BlockCodes& in, uint8_t* out) {
  put_f16(in.scale, out);
  for (size_t i = 0; i < 32; ++i) out[2 + i] = in.codes[i] - 127;
}

consteval DType named(std::string_view name) { return kBlockTypes[blocks::row_named(name)].type(); }

// The types that llama.cpp multiplies fastest. Q8_0 never has -128, which its kernels would negate.
constexpr RoundedType kForLongBlocks[] = {{named("Q2_K"), 16, 0, 3, 15, 7.2e-2, 10, pack_q2_k},
                                          {named("Q3_K"), 16, -4, 3, 31, 2.1e-2, 12, pack_q3_k},
                                          {named("Q4_K"), 32, 0, 15, 63, 4.9e-3, 15, pack_q4_k},
                                          {named("Q5_K"), 32, 0, 31, 63, 1.2e-3, 17, pack_q5_k},
                                          {named("Q6_K"), 16, -32, 31, 127, 2.9e-4, 18, pack_q6_k}};
constexpr RoundedType kForShortBlocks[] = {{named("Q4_0"), 32, -8, 7, 0, 6.5e-3, 2, pack_q4_0},
                                           {named("Q5_0"), 32, -16, 15, 0, 1.6e-3, 8, pack_q5_0}};
constexpr RoundedType kForAll = {named("Q8_0"), 32, -127, 127, 0, 2.5e-5, 7, pack_q8_0};

}  // namespace

std::vector<const RoundedType*> RoundedType::for_columns(size_t columns) {
  std::vector<const RoundedType*> types;
  if (columns % 32 != 0) return types;
  for (const RoundedType& type : columns % 256 == 0 ? std::span<const RoundedType>(kForLongBlocks)
                                                    : std::span<const RoundedType>(kForShortBlocks))
    types.push_back(&type);
  types.push_back(&kForAll);
  return types;
}

}  // namespace zubda::gguf
