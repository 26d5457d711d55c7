#include "store/scaled/weight_census.h"

#include <numeric>

#include "store/packed/model_tensors.h"

namespace zubda {
namespace {

using Sizes = std::vector<uint64_t>;
using TensorsByName = std::map<std::string_view, ModelTensor>;

std::string weight_name_of(const std::string& codes) {
  if (codes.ends_with(".qweight")) return codes.substr(0, codes.rfind('.')) + ".weight";
  return codes.ends_with("_packed") || codes.ends_with("_blocks") ? codes.substr(0, codes.rfind('_')) : codes;
}

/// What the names of a weight's other tensors begin with.
std::string prefix_of(const std::string& name) {
  return name.ends_with(".weight") ? name.substr(0, name.rfind('.') + 1) : name + "_";
}

const TensorInfo* info_of(const TensorsByName& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : found->second.info;
}

/// Of GPTQ or AWQ.
Sizes shape_by_column(const TensorsByName& tensors, const TensorInfo& codes, const std::string& module) {
  const TensorInfo* scales = info_of(tensors, module + "scales");
  const TensorInfo* zeros = info_of(tensors, module + "qzeros");
  if (scales == nullptr) return {};
  const auto width = [](const TensorInfo* info) {
    return info != nullptr && info->shape.size() == 2 && info->bytes != 0 ? info->shape[1] : 0;
  };
  const uint64_t rows = width(scales);
  if (rows != 0 && width(&codes) == rows && width(zeros) != 0) {
    const TensorInfo* groups = info_of(tensors, module + "g_idx");
    return {rows, groups != nullptr ? groups->elements() : codes.shape[0] * rows / width(zeros)};
  }
  if (rows != 0 && width(&codes) == divide_up(rows, 8)) return {rows, codes.shape[0]};
  return {2 * codes.bytes};  // AWQ's other layouts, which all have 4 bits.
}

/// Empty unless the tensor holds the codes of the weight `name`.
Sizes shape_of_weight(const TensorsByName& tensors, const TensorInfo& codes, const std::string& name,
                      OriginalReader& reader) {
  if (plain_format(codes.dtype) != nullptr || codes.shape.size() < 2 || codes.bytes == 0) return {};
  if (codes.name.ends_with(".qweight")) return shape_by_column(tensors, codes, prefix_of(name));
  const TensorInfo* scales = nullptr;
  for (const char* suffix : {"_scale", "_scale_inv", "_scales"})
    scales = scales != nullptr ? scales : info_of(tensors, name + suffix);
  if (scales == nullptr) return {};

  Sizes shape = codes.shape;
  const auto stated = tensors.find(name + "_shape");
  if (codes.dtype == DType::kU8 && dtype_bits(scales->dtype) == 8) {
    if (codes.name.ends_with("_blocks")) {
      shape.pop_back();
      shape.back() *= codes.shape.back();
    }
    shape.back() *= 2;
  } else if (stated != tensors.end() && stated->second.info->elements() == shape.size()) {
    // The last size, whose low half is enough. No code is shorter than a bit.
    const uint64_t width = dtype_bytes(stated->second.info->dtype, 1);
    if (width < 4) return {};
    const auto columns = load<uint32_t>(stated->second.read(reader, (shape.size() - 1) * width, 4).data());
    if (columns == 0 || columns > shape.back() * dtype_bits(codes.dtype)) return {};
    shape.back() = columns;
  }
  return shape;
}

}  // namespace

WeightCensus::WeightCensus(const OriginalFiles& source) {
  std::map<Path, TensorsByName> folders;
  for (const OriginalFile& file : source.files()) {
    if (file.gguf != nullptr) continue;
    TensorsByName& tensors = folders[Path(file.record.name).parent_path()];
    for (const TensorInfo& info : file.tensors) tensors.emplace(info.name, ModelTensor{&file, &info});
  }
  OriginalReader reader;
  for (const auto& [folder, tensors] : folders) {
    for (const auto& [key, codes] : tensors) {
      std::string name = weight_name_of(codes.info->name);
      Sizes shape = shape_of_weight(tensors, *codes.info, name, reader);
      if (shape.empty()) continue;
      const std::string prefix = prefix_of(name);
      for (auto part = tensors.lower_bound(prefix); part != tensors.end() && part->first.starts_with(prefix);
           ++part) {
        if (!part->first.ends_with("bias") && part->first.find('.', prefix.size()) == std::string::npos)
          owners_.emplace(part->second.info, quantized_.size());
      }
      owners_[codes.info] = quantized_.size();
      quantized_.push_back({std::move(name), std::move(shape), codes.file, codes.info});
    }
  }
}

uint64_t WeightCensus::weights_in(const TensorInfo& tensor) const {
  const auto owner = owners_.find(&tensor);
  if (owner == owners_.end()) {
    const bool rounds_the_cache =
        !quantized_.empty() && tensor.elements() == 1 && tensor.name.ends_with("_scale");
    return rounds_the_cache ? 0 : tensor.elements();
  }
  const Weight& weight = quantized_[owner->second];
  if (weight.codes != &tensor) return 0;
  return std::accumulate(weight.shape.begin(), weight.shape.end(), uint64_t{1}, std::multiplies());
}

std::optional<DType> WeightCensus::code_type_of(const TensorInfo& tensor) const {
  const auto owner = owners_.find(&tensor);
  return owner == owners_.end() ? std::nullopt : std::optional(quantized_[owner->second].codes->dtype);
}

}  // namespace zubda
