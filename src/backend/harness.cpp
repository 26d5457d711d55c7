#include "backend/harness.h"

namespace zubda {

Buffer BackendHarness::buffer(size_t bytes) {
  const Buffer made = {memories_.emplace_back(backend_->allocate(bytes)).get(), 0, bytes};
  backend_->write(std::vector(bytes, std::byte{0xFF}), made);
  return made;
}

Rows BackendHarness::upload(std::span<const float> values, size_t width) {
  const Rows made = rows(values.size() / width, width);
  std::vector<float> padded(made.count * made.stride, std::bit_cast<float>(UINT32_MAX));
  for (size_t row = 0; row < made.count; ++row)
    std::copy_n(&values[row * width], width, &padded[row * made.stride]);
  backend_->write(std::as_bytes(std::span(padded)), made.buffer);
  return made;
}

std::vector<float> BackendHarness::download(Rows from) const {
  std::vector<float> padded(from.buffer.bytes / sizeof(float));
  backend_->read(from.buffer, std::as_writable_bytes(std::span(padded)));
  std::vector<float> values(from.count * from.width);
  for (size_t row = 0; row < from.count; ++row)
    std::copy_n(&padded[row * from.stride], from.width, &values[row * from.width]);
  return values;
}

Matrix BackendHarness::encode(const Format& format, const std::byte* values, size_t rows, size_t columns) {
  const RunLayout layout(layout_type(format), rows, columns);
  const auto rows_at = [&](size_t first, size_t /*count*/) {
    return values + dtype_bytes(format.type, first * columns);
  };
  std::vector<std::byte> room(layout.max_run_bytes(0));
  return keep(layout, [&](size_t run) {
    return std::span<const std::byte>(room.data(), encode_run(layout, run, format, rows_at, room.data()));
  });
}

void BackendHarness::project(Rows in, const Projection& projection) const {
  const ProjectionGroup group = {in, {&projection, 1}};
  backend_->project({&group, 1});
}

std::vector<float> BackendHarness::product(const Matrix& matrix, const std::vector<float>& in) {
  const Linear linear = {matrix, {}};
  const Projection projection = {&linear, rows(in.size() / matrix.columns, matrix.rows)};
  project(upload(in, matrix.columns), projection);
  return download(projection.out);
}

Matrix HostHarness::keep(const RunLayout& layout,
                         FunctionRef<std::span<const std::byte>(size_t run)> make_run) {
  const Matrix made(this, runs_.size(), layout);
  for (size_t run = 0; run < layout.runs(); ++run) {
    const std::span<const std::byte> bytes = make_run(run);
    runs_.emplace_back(bytes.begin(),
                       bytes.end());  // No longer, so that the address sanitizer sees any read beyond.
  }
  return made;
}

}  // namespace zubda
