#include "formats/format.h"

#include "base/error.h"
#include "formats/exact.h"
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
  for (const Format* format : kFloatFormats) {
    if (format->id == id) return *format;
  }
  fail("there is no weight format {}", static_cast<int>(id));
}

const Format* plain_format(DType type) {
  for (const Format* format : kFloatFormats) {
    if (format->type == type) return format;
  }
  return nullptr;
}

const Format* lossless_format(DType type) {
  return type == DType::kBF16 ? &kExactFormat : plain_format(type);
}

size_t plain_panel_bytes(DType type, size_t columns) { return kPanelRows * columns * (dtype_bits(type) / 8); }

}  // namespace zubda
