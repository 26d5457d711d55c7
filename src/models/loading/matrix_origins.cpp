#include "models/loading/matrix_origins.h"

#include "base/error.h"
#include "base/float16.h"
#include "formats/quant/layout.h"

namespace zubda {
namespace {

/// Trained BF16 weights pack to 11.2 to 11.3 bits.
constexpr double kUsualExactShare = 11.3 / 16;

void round_to_16_bits(const MatrixView& view, std::span<const float> values, DType type,
                      std::vector<uint16_t>& out) {
  out.resize(values.size());
  std::ranges::transform(values, out.begin(), type == DType::kF16 ? float_to_f16 : float_to_bf16);
  const uint16_t infinity = type == DType::kF16 ? 0x7C00 : 0x7F80;
  if (std::ranges::any_of(out, [&](uint16_t bits) { return (bits & 0x7FFF) == infinity; })) {
    fail("tensor {} has values too large for {}; choose other --weights", quote(view.tensor_name),
         dtype_name(type));
  }
}

Extent extent_of(const MatrixView& view, const RunLayout& layout, size_t run) {
  const OriginalFile& file = *view.tensor.file;
  const DType type = view.tensor.info->dtype;
  const size_t first = run * layout.panels_per_run * kPanelRows;
  const uint64_t offset =
      view.tensor.info->offset + dtype_bytes(type, view.first_element + first * view.row_step);
  if (file.packed != nullptr)
    return {&file.packed->file(),
            file.packed->index().places[file.packed->chunk_at(file.packed_number, offset)].offset};
  const size_t rows = std::min(layout.panels_per_run * kPanelRows, view.rows - first);
  return {file.open_file, offset, view.is_contiguous() ? dtype_bytes(type, rows * view.columns) : 0};
}

double usual_share(const RunLayout& layout, const Format& format) {
  if (!layout.quantized()) return format.id == FormatId::kExact ? kUsualExactShare : 1;
  return static_cast<double>(quant::panel_bytes(format.quantized_bits, layout.columns)) /
         static_cast<double>(quant::panel_bytes(8, layout.columns));
}

}  // namespace

MatrixOrigin MatrixOrigins::stored(const ModelTensor& tensor, size_t block, std::string name) {
  const PackedFile* packed = tensor.file->packed;
  const size_t first_chunk = tensor.chunk_of(block, 0);
  const auto extent = [=](size_t run) {
    const ChunkPlace& place = packed->index().places[first_chunk + run];
    return Extent{&packed->file(), place.offset, place.bytes};
  };
  const auto make = [=, this](const RunRequest& request) -> std::span<const std::byte> {
    if (mapped_ != nullptr) return mapped_->lend(tensor, block, request.run);
    if (request.raw.empty()) return {request.room, packed->read_run(first_chunk + request.run, request.room)};
    packed->check_run(first_chunk + request.run, request.raw);
    return request.raw;
  };
  return {std::move(name), true, extent, make};
}

MatrixOrigin MatrixOrigins::encoded(const MatrixView& view, const RunLayout& layout, const Format& format) {
  const bool rounds = layout.type != view.tensor.info->dtype;
  const auto make = [=, this, &format](const RunRequest& request) {
    MatrixReader& reader = readers_[request.worker];
    reader.supply(request.run * layout.panels_per_run * kPanelRows, request.raw);
    std::vector<uint16_t> narrowed;
    const auto read_rows = [&](size_t first, size_t count) {
      if (!rounds) return reader.read_rows(view, first, count);
      const float* values = reader.read_floats(view, first, count);
      if (format.type == DType::kF32) return reinterpret_cast<const std::byte*>(values);
      round_to_16_bits(view, {values, count * view.columns}, format.type, narrowed);
      return std::as_bytes(std::span(narrowed)).data();
    };
    const Format& chosen = request.passing && !rounds ? *plain_format(layout.type) : format;
    return std::span(request.room, encode_run(layout, request.run, chosen, read_rows, request.room));
  };
  return {view.name(),
          false,
          [=](size_t run) { return extent_of(view, layout, run); },
          make,
          usual_share(layout, format),
          MatrixReader::scratch_bytes(view) + (rounds ? kPanelRows * view.columns * sizeof(float) : 0)};
}

}  // namespace zubda
