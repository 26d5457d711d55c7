#include "models/loading/matrix_view.h"

#include "base/error.h"
#include "base/float16.h"

namespace zubda {
namespace {

template <typename Element>
void gather_rows(const MatrixView& view, const std::byte* from, size_t rows, std::byte* to) {
  for (size_t column = 0; column < view.columns; ++column) {
    for (size_t row = 0; row < rows; ++row) {
      store(to + (row * view.columns + column) * sizeof(Element),
            load<Element>(from + (column * view.column_step + row * view.row_step) * sizeof(Element)));
    }
  }
}

}  // namespace

MatrixView MatrixView::slice(size_t first, size_t count) const {
  return {
      tensor_name, whole && count == rows, tensor, first_element + first * row_step, count, columns, row_step,
      column_step};
}

MatrixView MatrixView::transpose() const {
  return {tensor_name, whole, tensor, first_element, columns, rows, column_step, row_step};
}

std::string MatrixView::name() const {
  return whole ? tensor_name : fmt::format("{}@{}", tensor_name, first_element);
}

size_t MatrixReader::scratch_bytes(const MatrixView& view) {
  // A chunk of a packed file: as stored, as planes and decoded.
  const size_t decoding =
      view.tensor.file->packed != nullptr ? 4 * std::min<uint64_t>(kMaxRunBytes, view.tensor.info->bytes) : 0;
  const size_t whole =
      view.is_contiguous() ? 0 : view.spanned_elements() * dtype_bits(view.tensor.info->dtype) / 8;
  // A vector that grows holds its old bytes for a moment.
  return decoding + 2 * (whole + 2 * kPanelRows * view.columns * sizeof(float));
}

const float* MatrixReader::read_floats(const MatrixView& view, size_t first, size_t count) {
  const DType type = view.tensor.info->dtype;
  floats_.resize(count * view.columns);
  widen_to_float(type, {read_rows(view, first, count), floats_.size() * dtype_bits(type) / 8},
                 floats_.data());
  if (!all_finite(floats_))
    fail(
        "{}: tensor {} holds NaN or an infinity, which cannot be rounded; check the model's download or "
        "training",
        view.tensor.file->path.string(), quote(view.tensor_name));
  return floats_.data();
}

const std::byte* MatrixReader::read_rows(const MatrixView& view, size_t first, size_t count) {
  const size_t width = dtype_bits(view.tensor.info->dtype) / 8;
  if (!supplied_.empty()) return &supplied_[(first - first_supplied_) * view.columns * width];
  if (view.is_contiguous()) {
    whole_ = {};
    return view.tensor
        .read(reader_, (view.first_element + first * view.row_step) * width, count * view.columns * width)
        .data();
  }
  const size_t bytes = view.spanned_elements() * width;
  if (const std::pair key(view.tensor.info, view.first_element);
      key != whole_key_ || whole_.size() != bytes) {
    whole_ = {};
    whole_ = view.tensor.read(reader_, view.first_element * width, bytes);
    whole_key_ = key;
  }
  rows_.resize(count * view.columns * width);
  (width == 2 ? gather_rows<uint16_t> : gather_rows<uint32_t>)(view, &whole_[first * view.row_step * width],
                                                               count, rows_.data());
  return rows_.data();
}

}  // namespace zubda
