#include "store/checkpoint.h"

#include "base/error.h"
#include "base/interrupt.h"
#include "store/foreign_format.h"

namespace zubda {
namespace {

namespace fs = std::filesystem;

std::string shown(const Path& path) { return printable(path.string()); }

/// Whether anything is at `path`. A link to nothing, as left by copying a snapshot out of the hub's cache,
/// is an error of its own.
bool is_present(const Path& path) {
  std::error_code error;
  if (fs::exists(path, error)) return true;
  if (error) fail("cannot open {}: {}", shown(path), error.message());
  const Path target = fs::read_symlink(path, error);
  if (error) return false;
  fail("{} is a dangling link to {}; download the model again, or copy it with `cp -L`", shown(path),
       quote(target.string()));
}

const Path& existing(const Path& path) {
  if (!is_present(path)) fail("{} does not exist; give a model folder or a safetensors file", shown(path));
  return path;
}

[[noreturn]] void refuse_folder(const Path& folder, std::span<const std::string> names) {
  for (const std::string& name : names) {
    std::error_code ignored;
    const bool is_whole_model = is_foreign_weight_name(name) && !name.starts_with("adapter_");
    if (is_whole_model && fs::is_regular_file(folder / name, ignored)) {
      refuse_foreign_format(File::open(folder / name));
    }
  }
  fail_without_weights(names, shown(folder));
}

}  // namespace

Checkpoint::Checkpoint(Path path, std::vector<SafetensorsFile> files, const ShardIndex& index)
    : path_(std::move(path)), files_(std::move(files)) {
  for (size_t number = 0; number < files_.size(); ++number) {
    const SafetensorsFile& file = files_[number];
    for (const TensorInfo& info : file.tensors()) {
      if (!index.shards.empty() && index.puts_elsewhere(info.name, index.shards[number])) continue;
      tensors_.push_back({&file, &info});
      const auto [earlier, is_new] = by_name_.try_emplace(info.name, tensors_.back());
      if (is_new) continue;
      fail("tensor {} is in both {} and {}; keep one set of weights in the folder", quote(info.name),
           shown(earlier->second.file->file().path()), shown(file.file().path()));
    }
  }
}

Checkpoint Checkpoint::open(const Path& folder_or_file) {
  const Path& path = existing(folder_or_file);
  std::vector<SafetensorsFile> files;
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    if (path.string().ends_with(kIndexSuffix)) return open_sharded(path, path);
    files.push_back(SafetensorsFile::open(path));
    return {path, std::move(files)};
  }

  const std::vector<std::string> names = list_folder(path);
  const WeightFiles chosen = choose_weight_files(names, shown(path));
  if (chosen.empty()) refuse_folder(path, names);
  if (!chosen.index.empty()) return open_sharded(path, existing(path / chosen.index));
  for (const std::string& name : chosen.files) files.push_back(SafetensorsFile::open(existing(path / name)));
  return {path, std::move(files)};
}

Checkpoint Checkpoint::open_sharded(const Path& path, const Path& index_path) {
  const ShardIndex index = ShardIndex::load(index_path);
  const Path folder = index_path.parent_path();
  std::vector<SafetensorsFile> files;
  for (const std::string& shard : index.shards) {
    throw_if_interrupted();
    if (!is_present(folder / shard)) {
      fail("{} lists the shard {}, which is missing; copy or download it", shown(index_path), quote(shard));
    }
    files.push_back(SafetensorsFile::open(folder / shard));
  }

  // Tensors that the index leaves out are kept, as transformers keeps them.
  Checkpoint checkpoint(path, std::move(files), index);
  for (const auto& [tensor, shard] : index.shard_of) {
    if (checkpoint.find(tensor)) continue;
    fail("{} lists tensor {} in {}, which does not hold it; take the index and the shards from one revision",
         shown(index_path), quote(tensor), quote(shard));
  }
  return checkpoint;
}

std::optional<StoredTensor> Checkpoint::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return std::nullopt;
  return found->second;
}

}  // namespace zubda
