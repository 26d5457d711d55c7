#include "store/torch/pytorch_files.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "store/checkpoint.h"
#include "store/gguf/parts.h"
#include "store/packed/original_files.h"
#include "store/torch/container.h"
#include "store/torch/state_dict.h"

namespace zubda::torch {
namespace {

constexpr const char* kWholeName = "pytorch_model.bin";
constexpr const char* kIndexName = "pytorch_model.bin.index.json";

bool is_pytorch_file(const Path& path) {
  if (std::error_code ignored; !is_regular_file(path, ignored)) return false;
  const File file = File::open(path);
  std::string start(std::min<uint64_t>(file.size(), 32), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  return path.extension() != ".safetensors" && Container::begins(start);
}

/// The elements from a tensor's first to its last, and its own. They stop at a size that no file has.
std::pair<uint64_t, uint64_t> extent_of(const PickledTensor& tensor) {
  constexpr uint64_t kBeyond = uint64_t{1} << 48;
  const auto times = [](uint64_t a, uint64_t b) { return b != 0 && a > kBeyond / b ? kBeyond : a * b; };
  if (std::ranges::count(tensor.shape, 0) != 0) return {0, 0};
  std::pair<uint64_t, uint64_t> extent = {1, 1};
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    extent.first += times(tensor.shape[axis] - 1, tensor.strides[axis]);
    extent.second = times(extent.second, tensor.shape[axis]);
  }
  return extent;
}

/// The strides of a contiguous tensor. An axis of one element may have any.
std::vector<uint64_t> strides_in_order(const PickledTensor& tensor) {
  std::vector<uint64_t> strides = tensor.strides;
  uint64_t stride = 1;
  for (size_t axis = strides.size(); axis-- > 0; stride *= tensor.shape[axis]) {
    if (tensor.shape[axis] != 1) strides[axis] = stride;
  }
  return strides;
}

/// For a tensor that is transposed, sliced or in channels_last. `part` is a box within it, which is halved
/// until it takes little memory. `from` and `to` begin at its corner, and `steps` are the strides in `to`.
void copy_in_order(PickledTensor part, std::span<const uint64_t> steps, Stretch from, Stretch to) {
  constexpr uint64_t kMostHeldBytes = 4 << 20;
  const size_t width = dtype_bytes(part.storage.type, 1);
  const auto [spanned, elements] = extent_of(part);
  if (std::max(spanned, elements) * width > kMostHeldBytes) {
    std::vector<uint64_t> reaches;
    for (size_t axis = 0; axis < steps.size(); ++axis)
      reaches.push_back((part.shape[axis] - 1) * (spanned < elements ? steps : part.strides)[axis]);
    const size_t axis = std::ranges::max_element(reaches) - reaches.begin();
    const uint64_t whole = std::exchange(part.shape[axis], part.shape[axis] / 2);
    copy_in_order(part, steps, from, to);
    from.offset += part.shape[axis] * part.strides[axis] * width;
    to.offset += part.shape[axis] * steps[axis] * width;
    part.shape[axis] = whole - part.shape[axis];
    return copy_in_order(part, steps, from, to);
  }
  throw_if_interrupted();
  std::vector<std::byte> source(spanned * width);
  from.file->read_at(from.offset, source);
  std::vector<std::byte> run;
  std::vector<uint64_t> place(steps.size());
  for (uint64_t left = elements, read = 0, written = 0; left-- > 0;) {
    run.insert(run.end(), &source[read * width], &source[read * width] + width);
    const uint64_t end = written + 1;
    for (size_t axis = place.size(); axis-- > 0; place[axis] = 0) {
      read += part.strides[axis];
      written += steps[axis];
      if (++place[axis] < part.shape[axis]) break;
      read -= part.strides[axis] * part.shape[axis];
      written -= steps[axis] * part.shape[axis];
    }
    if (written == end) continue;
    to.file->write_at(to.offset + end * width - run.size(), run);
    run.clear();
  }
}

struct PyTorchFile {
  explicit PyTorchFile(const Path& path) : file(File::open(path)), copies(file) {
    try {
      Container container(file, copies);
      for (const PickledTensor& tensor : find_state_dict(container.pickle()))
        add(tensor, container.storage(tensor.storage.key));
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      fail("{} cannot be read: {}; save the weights again with torch.save(model.state_dict(), FILE)",
           printable(path.string()), error.what());
    }
  }

  void add(const PickledTensor& tensor, const Stretch& storage) {
    const DType type = tensor.storage.type;
    const auto [spanned, elements] = extent_of(tensor);
    if (tensor.first + spanned > storage.bytes / dtype_bytes(type, 1))
      fail("tensor {} reaches beyond its data", quote(tensor.name));
    Stretch place = {storage.file, storage.offset + dtype_bytes(type, tensor.first),
                     dtype_bytes(type, spanned)};
    if (const std::vector<uint64_t> steps = strides_in_order(tensor);
        elements != 0 && steps != tensor.strides) {
      // What it reads counts towards the limit too, since many tensors may be slices of one storage.
      Stretch room = copies.reserve(dtype_bytes(type, std::max(elements, spanned)));
      room.bytes = dtype_bytes(type, elements);
      copy_in_order(tensor, steps, place, room);
      place = room;
    }
    if (place.file != &file) copied_file = place.file;
    (place.file == &file ? in_place : copied)
        .push_back({tensor.name, type, tensor.shape, place.offset, place.bytes});
  }

  File file;
  Copies copies;
  const File* copied_file = nullptr;
  std::vector<TensorInfo> in_place;
  std::vector<TensorInfo> copied;
};

/// What a trainer saves beside the model is passed over.
WeightFiles choose_in_folder(const Path& folder) {
  const std::vector<std::string> names = list_folder(folder);
  if (!choose_weight_files(names, printable(folder.string())).empty() || gguf::find_model(folder)) return {};
  WeightFiles chosen = choose_transformers_files(names);
  if (!chosen.empty()) return chosen;
  for (const std::string& name : names) {
    const auto starts = [&](std::string_view start) { return name.starts_with(start); };
    if (is_foreign_weight_name(name) &&
        std::ranges::none_of(std::array{".", "adapter_", "optimizer", "scheduler", "scaler", "rng_state"},
                             starts) &&
        is_pytorch_file(folder / name))
      chosen.files.push_back(name);
  }
  if (chosen.files.size() > 1)
    fail("{} holds more than one set of weights, such as {} and {}; give the path of the one to use",
         printable(folder.string()), quote(chosen.files[0]), quote(chosen.files[1]));
  return chosen;
}

}  // namespace

WeightFiles choose_transformers_files(std::span<const std::string> names) {
  if (std::ranges::count(names, kWholeName) != 0) return {{}, {kWholeName}};
  return {std::ranges::count(names, kIndexName) != 0 ? kIndexName : "", {}};
}

bool add_if_pytorch(const Path& folder_or_file, OriginalFiles& model) {
  std::error_code ignored;
  const bool is_folder = is_directory(folder_or_file, ignored);
  const std::string file_name = folder_or_file.filename();
  const bool is_index = file_name.ends_with(".bin.index.json");
  if (!is_folder && !is_index && !is_pytorch_file(folder_or_file)) return false;
  const Path folder = is_folder ? folder_or_file : folder_or_file.parent_path();
  const WeightFiles chosen = is_folder  ? choose_in_folder(folder)
                             : is_index ? WeightFiles{file_name, {}}
                                        : WeightFiles{{}, {file_name}};
  const ShardIndex index = chosen.index.empty() ? ShardIndex() : ShardIndex::load(folder / chosen.index);
  std::vector<std::vector<TensorInfo>> all;
  std::vector<ShardTensors> shards;
  for (const std::string& name : chosen.index.empty() ? chosen.files : index.shards) {
    if (!is_pytorch_file(folder / name)) {
      refuse_foreign_format(File::open(folder / name));
      fail("{} is not a file that torch.save() wrote; copy or download it again",
           printable((folder / name).string()));
    }
    const auto opened = std::make_shared<const PyTorchFile>(folder / name);
    std::vector<TensorInfo>& own = all.emplace_back();
    for (const auto& [file, tensors] :
         {std::pair(&opened->file, &opened->in_place), {opened->copied_file, &opened->copied}}) {
      if (tensors->empty()) continue;
      model.add({{name, FileRole::kTensors, file->size(), 0, true, ""}, *tensors, folder / name, file},
                opened);
      own.insert(own.end(), tensors->begin(), tensors->end());
    }
    shards.push_back({folder / name, own});
  }
  // Without the list of shards, a tensor that is in two of them is refused.
  check_shards(shards, {index.shard_of, {}}, folder / chosen.index);
  return !chosen.empty();
}

}  // namespace zubda::torch
