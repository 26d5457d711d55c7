#include "models/loading/disk_table.h"

namespace zubda {

void DiskTable::add(ModelTensor shard) {
  ends_.push_back(rows() + shard.info->shape[0]);
  shards_.push_back(shard);
}

size_t DiskTable::host_bytes(size_t out_width) const {
  // A chunk of a packed file: as stored, as planes and decoded.
  const bool packed = shards_[0].file->packed != nullptr;
  return 3 * out_width * sizeof(float) +
         (packed ? 4 * std::min<uint64_t>(kMaxRunBytes, shards_[0].info->bytes) : 0);
}

void DiskTable::read(Backend& backend, std::span<const uint64_t> ids, float scale, Rows out) const {
  OriginalReader reader;
  const size_t width = shards_[0].info->shape[1];
  std::vector<float> values(out.width);
  const uint64_t* id = ids.data();
  for (size_t row = 0; row < out.count; ++row) {
    for (size_t column = 0; column < out.width; column += width, ++id) {
      const size_t number = std::ranges::upper_bound(ends_, *id) - ends_.begin();
      const ModelTensor& shard = shards_[number];
      const uint64_t bytes = dtype_bytes(shard.info->dtype, width);
      const uint64_t index = *id + shard.info->shape[0] - ends_[number];
      dequantize(shard.info->dtype, shard.read(reader, index * bytes, bytes).data(), width, &values[column]);
    }
    for (float& value : values) value *= scale;
    backend.write(std::as_bytes(std::span(values)), out.slice(row, 1).buffer);
  }
}

}  // namespace zubda
