// models_driver MODEL writes the matrices of a quantized checkpoint as the kernels decode them from their
// panels. Each is a line "tensor type first_element rows columns row_step column_step", and then its floats.

#include <iostream>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "models/decoder_weights.h"

int main(int /*count*/, char** arguments) {
  using namespace zubda;
  ThreadPool pool(2);
  const auto backend = make_cpu_backend(cpu::choose_instruction_set("auto"), pool);
  const auto source = open_source(arguments[1]);
  const DecoderConfig config = DecoderConfig::load(*source);
  Arena arena(*backend);
  HostWeights weights;
  WeightLoader loader(source->tensors(), WeightForm::kLossless, *backend, arena, weights, pool.size());
  const DecoderWeights decoder(config, loader, KvType::kF32);
  weights.load(pool, [](const Matrix& /*matrix*/) { return true; });

  for (const auto& [view, matrix] : loader.matrices()) {
    if (!view.scaled) continue;
    std::cout << view.tensor_name << ' ' << dtype_name(matrix.layout.type);
    for (const size_t number : {view.first_element, view.rows, view.columns, view.row_step, view.column_step})
      std::cout << ' ' << number;
    std::cout << '\n';
    std::vector<int32_t> ids(matrix.rows);
    std::iota(ids.begin(), ids.end(), 0);
    Arena room(*backend);
    const Rows rows = room.take_rows(matrix.rows, matrix.columns);
    backend->embed(matrix, ids, 1, rows);
    std::vector<std::byte> bytes(matrix.columns * sizeof(float));
    for (size_t row = 0; row < rows.count; ++row) {
      backend->read(rows.slice(row, 1).buffer, bytes);
      std::cout.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    }
  }
}
