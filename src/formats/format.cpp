#include "formats/format.h"

#include <array>

#include "formats/exact.h"
#include "formats/plain.h"
#include "formats/quant/codec.h"

namespace zubda {
namespace {

/// In the order of FormatId, in which a type's plain format comes before its others.
constexpr std::array<const Format*, kFormatCount> kFormats = {
    &kBF16Format,        &kF16Format,         &kF32Format,         &kExactFormat,      &quant::kFormats[0],
    &quant::kFormats[1], &quant::kFormats[2], &quant::kFormats[3], &quant::kFormats[4]};

}  // namespace

const Format& format_of(FormatId id) { return *kFormats.at(static_cast<size_t>(id)); }

const Format* plain_format(DType type) {
  for (const Format* format : kFormats) {
    if (format->type == type) return format;
  }
  return nullptr;
}

const Format* lossless_format(DType type) {
  return type == DType::kBF16 ? &kExactFormat : plain_format(type);
}

size_t plain_panel_bytes(DType type, size_t columns) { return kPanelRows * columns * (dtype_bits(type) / 8); }

}  // namespace zubda
