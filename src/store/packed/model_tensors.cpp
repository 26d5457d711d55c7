#include "store/packed/model_tensors.h"

namespace zubda {
namespace {

const TensorLayout& layout_of(const ModelTensor& tensor) {
  return tensor.file->packed->layout(tensor.file->packed_number, tensor.info - tensor.file->tensors.data());
}

}  // namespace

std::optional<RunLayout> ModelTensor::stored_runs(size_t blocks, size_t rows, size_t columns) const {
  if (file->packed == nullptr) return std::nullopt;
  const TensorLayout& layout = layout_of(*this);
  if (layout.blocks != blocks || layout.rows != rows || layout.columns != columns) return std::nullopt;
  return layout.runs(info->dtype);
}

size_t ModelTensor::chunk_of(size_t block, size_t run) const {
  const uint64_t block_offset = info->offset + block * (info->bytes / layout_of(*this).blocks);
  return file->packed->chunk_at(file->packed_number, block_offset) + run;
}

ModelTensors ModelTensors::open(const Path& folder_or_file) {
  ModelTensors tensors;
  tensors.path_ = folder_or_file;
  tensors.files_ = std::make_shared<OriginalFiles>(OriginalFiles::open_model(folder_or_file));
  for (const OriginalFile& file : tensors.files()) {
    for (const TensorInfo& info : file.tensors)
      tensors.by_name_.emplace(info.name, ModelTensor{&file, &info});
  }
  return tensors;
}

std::optional<ModelTensor> ModelTensors::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return std::nullopt;
  return found->second;
}

}  // namespace zubda
