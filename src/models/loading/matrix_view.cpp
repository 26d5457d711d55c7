#include "models/loading/matrix_view.h"

#include "base/error.h"
#include "base/float16.h"
#include "store/scaled/scaled_reader.h"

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

/// Rows of a view of a quantized checkpoint, as F32. A transposed view's are columns of the stored rows.
void widen_rows(const MatrixView& view, size_t first, size_t count, OriginalReader& reader, float* out) {
  const ScaledTensor& tensor = *view.scaled;
  const size_t first_stored = view.first_element / tensor.form.columns;
  const float factor = tensor.factor(reader, first_stored / tensor.rows);
  RowJoiner joiner = tensor.joiner(reader);
  const bool is_plain = view.is_contiguous();
  const size_t stored_rows = is_plain ? count : view.columns;
  ScaledReader stored(tensor, reader, first_stored + (is_plain ? first : 0), stored_rows);
  std::vector<float> values(is_plain ? view.columns : count);
  for (size_t row = 0; row < stored_rows; ++row) {
    if (const char* problem = joiner.widen(stored.row(row), factor, is_plain ? 0 : first, values))
      tensor.refuse_values(problem);
    for (size_t i = 0; i < values.size(); ++i)
      out[is_plain ? row * view.columns + i : i * view.columns + row] = values[i];
  }
}

}  // namespace

MatrixView MatrixView::slice(size_t first, size_t count) const {
  return {tensor_name, whole && count == rows,
          tensor,      first_element + first * row_step,
          count,       columns,
          row_step,    column_step,
          scaled};
}

MatrixView MatrixView::transpose() const {
  return {tensor_name, whole, tensor, first_element, columns, rows, column_step, row_step, scaled};
}

bool MatrixView::shares_input_with(const MatrixView& other) const {
  const auto form = [](const MatrixView& view) {
    if (view.scaled) return std::pair(is_block_type(view.scaled->type), view.scaled->order_checksum);
    return std::pair(view.tensor.info != nullptr && is_block_type(view.tensor.info->dtype), uint64_t{0});
  };
  return form(*this) == form(other);
}

std::string MatrixView::name() const {
  return whole ? tensor_name : fmt::format("{}@{}", tensor_name, first_element);
}

size_t MatrixReader::scratch_bytes(const MatrixView& view) {
  // A chunk of a packed file: as stored, as planes and decoded.
  const size_t decoding =
      view.tensor.file->packed != nullptr ? 4 * std::min<uint64_t>(kMaxRunBytes, view.tensor.info->bytes) : 0;
  const size_t whole = view.is_contiguous() ? 0 : dtype_bytes(view.gathered_type(), view.spanned_elements());
  // A vector that grows holds its old bytes for a moment.
  return decoding + 2 * (whole + 2 * kPanelRows * view.columns * sizeof(float));
}

float* MatrixReader::read_floats(const MatrixView& view, size_t first, size_t count) {
  floats_.resize(count * view.columns);
  dequantize(view.gathered_type(), read_rows(view, first, count), floats_.size(), floats_.data());
  if (!all_finite(floats_))
    fail(
        "{}: tensor {} holds NaN or an infinity, which cannot be rounded; check the model's download or "
        "training",
        view.tensor.file->path.string(), quote(view.tensor_name));
  return floats_.data();
}

const std::byte* MatrixReader::read_rows(const MatrixView& view, size_t first, size_t count) {
  if (view.scaled) {
    rows_.resize(count * view.columns * sizeof(float));
    widen_rows(view, first, count, original(), reinterpret_cast<float*>(rows_.data()));
    return rows_.data();
  }
  const DType type = view.tensor.info->dtype;
  if (!supplied_.empty()) return &supplied_[dtype_bytes(type, (first - first_supplied_) * view.columns)];
  const auto read = [&](size_t element, size_t elements) {
    return view.tensor.read(reader_, dtype_bytes(type, element), dtype_bytes(type, elements));
  };
  if (view.is_contiguous()) {
    whole_ = {};
    return read(view.first_element + first * view.row_step, count * view.columns).data();
  }
  const size_t width = dtype_bytes(view.gathered_type(), 1);
  if (const std::pair key(view.tensor.info, view.first_element);
      key != whole_key_ || whole_.size() != view.spanned_elements() * width) {
    whole_ = {};
    whole_ = read(view.first_element, view.spanned_elements());
    if (is_block_type(type)) {
      whole_floats_.resize(view.spanned_elements());
      dequantize(type, whole_.data(), whole_floats_.size(), whole_floats_.data());
      whole_ = std::as_bytes(std::span(whole_floats_));
    }
    whole_key_ = key;
  }
  rows_.resize(count * view.columns * width);
  (width == 2 ? gather_rows<uint16_t> : gather_rows<uint32_t>)(view, &whole_[first * view.row_step * width],
                                                               count, rows_.data());
  return rows_.data();
}

}  // namespace zubda
