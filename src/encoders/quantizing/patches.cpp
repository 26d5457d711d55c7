#include "encoders/quantizing/patches.h"

#include <algorithm>

namespace zubda::encoders {

Patches::Patches(const cpu::ConvolutionShape& shape, ThreadPool& pool, VirtualMemory& scratch)
    : shape_(shape),
      window_(shape.window),
      pool_(pool),
      scratch_(scratch),
      across_(window_.outputs(shape.width)),
      down_(window_.outputs(shape.height)) {}

View Patches::maps_of(const View& all_maps, size_t first, size_t rows) const {
  const size_t pixels = shape_.height * shape_.width;
  return all_maps.some_rows(first / (across_ * down_) * pixels, rows / (across_ * down_) * pixels);
}

void Patches::for_each(const View& maps, FunctionRef<void(size_t, const View&)> use) const {
  if (is_plain()) return use(0, maps);
  constexpr size_t kRowsAtOnce = 1024;  // Enough for an efficient product.
  const size_t all = maps.rows / (shape_.height * shape_.width) * across_ * down_;
  const size_t at_once = round_up(kRowsAtOnce, across_ * down_);
  const size_t columns = window_.size * window_.size * maps.columns;
  for (size_t first = 0; first < all; first += at_once) {
    const size_t rows = std::min(at_once, all - first);
    const View patches = {scratch_.at_least<float>(rows * columns), rows, columns, columns};
    unfold(maps_of(maps, first, rows), patches);
    use(first, patches);
  }
}

void Patches::unfold(const View& maps, const View& patches) const {
  pool_.run(patches.rows / across_, [&](size_t line, size_t /*thread*/) {
    for (size_t x = 0; x < across_; ++x) {
      float* to = &patches.at(line * across_ + x, 0);
      for (size_t down = 0; down < window_.size; ++down) {
        const size_t y = line % down_ * window_.step + down - window_.padding;  // Wraps in the padding.
        for (size_t right = 0; right < window_.size; ++right) {
          const size_t column = x * window_.step + right - window_.padding;
          const bool inside = y < shape_.height && column < shape_.width;
          to = inside ? std::copy_n(&maps.at((line / down_ * shape_.height + y) * shape_.width + column, 0),
                                    maps.columns, to)
                      : std::fill_n(to, maps.columns, 0.0F);
        }
      }
    }
  });
}

// Each task owns one line of the maps, so that sums have one order.
void Patches::fold_into(size_t first_row, const View& patches, const View& all_maps) const {
  const View maps = maps_of(all_maps, first_row, patches.rows);
  pool_.run(maps.rows / shape_.width, [&](size_t line, size_t /*thread*/) {
    for (size_t down = 0; down < window_.size; ++down) {
      const size_t top = line % shape_.height + window_.padding - down;
      if (top % window_.step != 0 || top / window_.step >= down_) continue;
      const size_t first = (line / shape_.height * down_ + top / window_.step) * across_;
      for (size_t at = 0; at < across_ * window_.size; ++at) {
        const size_t x = at / window_.size;
        const size_t right = at % window_.size;
        const size_t column = x * window_.step + right - window_.padding;
        if (column < shape_.width)
          add_scaled(patches.part(first + x, (down * window_.size + right) * maps.columns, 1, maps.columns),
                     1, maps.some_rows(line * shape_.width + column, 1));
      }
    }
  });
}

}  // namespace zubda::encoders
