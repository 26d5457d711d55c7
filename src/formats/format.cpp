#include "formats/format.h"

#include "base/bits.h"
#include "base/error.h"
#include "base/float16.h"
#include "formats/blocks/codec.h"
#include "formats/exact.h"
#include "formats/fp8.h"
#include "formats/plain.h"
#include "formats/quant/codec.h"

namespace zubda {
namespace {

/// A type's plain format comes before its others.
constexpr const Format* kFloatFormats[] = {&kBF16Format, &kF16Format, &kF32Format, &kExactFormat};
static_assert(std::size(kFloatFormats) + kQuantizedFormatCount == kFormatCount);

}  // namespace

const Format& format_of(FormatId id) {
  if (input_form(id) == InputForm::kRotatedInt8) return quant::kFormats[quantized_row(id)];
  if (input_form(id) == InputForm::kInt8) return *plain_format(static_cast<DType>(id));
  if (id == FormatId::kFP8) return kFP8Format;
  for (const Format* format : kFloatFormats) {
    if (format->id == id) return *format;
  }
  fail("there is no weight format {}", static_cast<int>(id));
}

const Format* plain_format(DType type) {
  if (is_block_type(type)) return &blocks::kFormats[block_type_row(type)];
  if (type == DType::kScaledFP8) return &kFP8Format;
  for (const Format* format : kFloatFormats) {
    if (format->type == type) return format;
  }
  return nullptr;
}

const Format* lossless_format(DType type) {
  return type == DType::kBF16 ? &kExactFormat : plain_format(type);
}

size_t plain_panel_bytes(DType type, size_t columns) {
  return round_up(kPanelRows * dtype_bytes(type, columns), kCacheLineBytes);
}

void dequantize(DType type, const std::byte* values, size_t elements, float* out) {
  if (is_block_type(type)) return blocks::decode_row(type, {values, 1, 0}, {out, elements});
  widen_to_float(type, {values, dtype_bytes(type, elements)}, out);
}

}  // namespace zubda
