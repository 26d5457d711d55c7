#include "store/packed/original_files.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "store/checkpoint.h"
#include "store/gguf/parts.h"
#include "store/support_files.h"
#include "store/torch/pytorch_files.h"
#include "store/weight_files.h"

namespace zubda {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFiles = 100'000;
constexpr size_t kMaxFolderDepth = 16;

bool is_tensor_file(const Path& name) {
  return name.extension() == ".safetensors" && !name.filename().string().starts_with('.');
}

/// Follows links, as a snapshot in the hub's cache consists of them.
void list_below(const Path& folder, const std::string& prefix, size_t depth, std::vector<std::string>& files,
                std::vector<std::string>& skipped) {
  if (depth > kMaxFolderDepth)
    fail("{} nests deeper than {} folders; is a link going round in a circle?", folder.string(),
         kMaxFolderDepth);
  for (const std::string& name : list_folder(folder)) {
    const Path path = folder / name;
    std::error_code ignored;
    if (fs::is_directory(path, ignored)) {
      name.starts_with('.') || fs::exists(path / kPackedFileName, ignored)
          ? skipped.push_back(prefix + name)
          : list_below(path, prefix + name + "/", depth + 1, files, skipped);
      continue;
    }
    if (!stays_inside_folder(name)) fail("the name of {} cannot be stored; rename it", quote(path.string()));
    if (files.size() == kMaxFiles)
      fail("{} holds more than {} files; give the model's own folder", folder.string(), kMaxFiles);
    files.push_back(prefix + name);
  }
}

}  // namespace

const char* change_in(const OriginalFile& file) {
  return !fs::exists(file.path) ? "has gone" : file.record.sha256.empty() ? "was added" : "has changed";
}

std::span<const std::byte> OriginalReader::read(const OriginalFile& file, uint64_t offset, size_t bytes,
                                                bool codes_by_row) {
  result_.resize(std::max(result_.size(), bytes));
  const std::span<std::byte> result(result_.data(), bytes);
  if (file.read_remote) {
    file.read_remote(offset, result);
    return result;
  }
  if (file.packed == nullptr) {
    file.open_file != nullptr ? file.open_file->read_at(offset, result)
                              : File::open(file.path).read_at(offset, result);
    return result;
  }
  for (size_t done = 0; done < bytes;) {
    const size_t number = file.packed->chunk_at(file.packed_number, offset + done);
    const Chunk& chunk = file.packed->chunks()[number];
    const size_t skip = offset + done - chunk.offset;
    const size_t count = std::min<size_t>(bytes - done, chunk.bytes - skip);
    if (file.packed->is_joined(number)) {
      const std::span<std::byte> part = result.subspan(done, count);
      const bool is_sample = bytes < kChunkBytes && skip + count < chunk.bytes;
      file.staged != nullptr && !is_sample && !codes_by_row
          ? file.staged->read(number, skip, scratch_, part)
          : file.packed->read_codes(number, skip, codes_by_row, scratch_, part);
      done += count;
      continue;
    }
    if (decoded_file_ != file.packed || decoded_chunk_ != number) {
      decoded_file_ = nullptr;
      decoded_.resize(std::max<size_t>(decoded_.size(), chunk.bytes));
      file.packed->decode(number, scratch_, {decoded_.data(), chunk.bytes});
      decoded_file_ = file.packed;
      decoded_chunk_ = number;
    }
    if (count == bytes) return {&decoded_[skip], bytes};
    std::memcpy(&result[done], &decoded_[skip], count);
    done += count;
  }
  return result;
}

bool OriginalFiles::add_if_packed(const Path& folder_or_file, bool model_only) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(folder_or_file, ignored);
  const Path path = is_folder ? folder_or_file / kPackedFileName : folder_or_file;
  if (!fs::is_regular_file(path, ignored) || path.string().ends_with(kIndexSuffix)) return false;
  if (!is_folder && gguf::find_model(path)) return false;
  SafetensorsFile file = SafetensorsFile::open(path);
  if (!PackedIndex::is_packed(file)) return false;
  for (const std::string& name : is_folder ? list_folder(folder_or_file) : std::vector<std::string>()) {
    if (is_tensor_file(name) && name != kPackedFileName) {
      fail("{} holds both packed weights and {}; give the path of the one to use", folder_or_file.string(),
           quote(name));
    }
  }

  packed_ = std::make_unique<PackedFile>(std::move(file));
  staged_ = std::make_unique<StagedCodes>(*packed_);
  for (size_t number = 0; number < packed_->index().files.size(); ++number) {
    const FileRecord& record = packed_->index().files[number];
    if (model_only && !record.in_model) continue;
    const bool beside = record.role == FileRole::kCopied;
    files_.push_back({record, packed_->tensors(number), beside ? path.parent_path() / record.name : path,
                      nullptr, beside ? nullptr : packed_.get(), number, packed_->gguf_header(number),
                      staged_.get()});
  }
  // A config or template that was added later changes how the model runs.
  for (const std::string& name : is_folder && !model_only && !quantized()
                                     ? choose_support_files(list_model_folder(folder_or_file))
                                     : std::vector<std::string>()) {
    if (std::ranges::none_of(files_, [&](const OriginalFile& listed) { return listed.record.name == name; }))
      add_other(folder_or_file / name, name);
  }
  if (files_.empty())
    fail("{} was not packed from the weights of one model; unpack it, and give the part to run",
         path.string());
  if (model_only && std::ranges::any_of(files_, [&](const OriginalFile& listed) {
        return listed.record.is_gguf != files_[0].record.is_gguf;
      }))
    fail("{} is damaged: its index contradicts itself; copy or pack it again", path.string());
  return true;
}

bool OriginalFiles::add_if_gguf(const Path& folder_or_file) {
  const std::optional<Path> found = gguf::find_model(folder_or_file);
  if (!found) return false;
  for (const auto& part : gguf::open_parts(*found)) {
    const auto& [file, header] = *part;
    FileRecord record = {
        file.path().filename(), FileRole::kTensors, file.size(), header.data_offset, true, "", true};
    add({std::move(record), header.tensors, file.path(), &file, nullptr, 0, &header}, part);
  }
  return true;
}

void OriginalFiles::add(OriginalFile file, std::shared_ptr<const void> owner) {
  files_.push_back(std::move(file));
  owners_.push_back(std::move(owner));
}

void OriginalFiles::add_tensors(SafetensorsFile opened, std::string name, bool in_model) {
  const auto owner = std::make_shared<const SafetensorsFile>(std::move(opened));
  const SafetensorsFile& file = *owner;
  const Path& path = file.file().path();
  if (PackedIndex::is_packed(file))
    fail("{} is already packed; move it out of the model's folder, or give its own path", path.string());
  const uint64_t bytes = file.tensors().empty() ? file.data_offset()
                                                : file.tensors().back().offset + file.tensors().back().bytes;
  FileRecord record = {std::move(name), FileRole::kTensors, bytes, file.data_offset(), in_model, ""};
  add({std::move(record), file.tensors(), path, &file.file()}, owner);
}

void OriginalFiles::add_other(const Path& path, std::string name) {
  const FileRole role =
      name.ends_with(kIndexSuffix) || name == kPackedFileName ? FileRole::kEmbedded : FileRole::kCopied;
  files_.push_back({{std::move(name), role, File::open(path).size(), 0, false, ""}, {}, path});
}

void OriginalFiles::add_folder(const Path& folder) {
  std::vector<std::string> names;
  list_below(folder, "", 0, names, skipped_);
  if (std::ranges::none_of(names, is_tensor_file) && add_if_gguf(folder)) {
    std::set<std::string> parts;
    for (const OriginalFile& part : files_) parts.insert(part.record.name);
    for (const std::string& name : names) {
      if (!parts.contains(name)) add_other(folder / name, name);
    }
    return;
  }
  std::set<Path> model_files;
  try {
    for (const SafetensorsFile& file : open_checkpoint(folder)) model_files.insert(file.file().path());
  } catch (const Error&) {
    // A folder of several models, or an adapter, can still be packed. One with missing shards cannot.
    const auto is_shard = [](const std::string& name) {
      return name.find("-of-") != std::string::npos && name.find('/') == std::string::npos;
    };
    const bool has_index =
        std::ranges::any_of(names, [](const std::string& name) { return name.ends_with(kIndexSuffix); });
    if (std::ranges::none_of(names, is_tensor_file) || (std::ranges::any_of(names, is_shard) && !has_index))
      throw;
  }
  for (std::string& name : names) {
    const Path path = folder / name;
    if (name.ends_with(kIndexSuffix) && !path.filename().string().starts_with('.')) open_checkpoint(path);
    const bool in_model = model_files.contains(path);
    in_model || is_tensor_file(name) ? add_tensors(SafetensorsFile::open(path), std::move(name), in_model)
                                     : add_other(path, std::move(name));
  }
}

OriginalFiles OriginalFiles::of(const Path& folder, std::vector<OriginalFile> files) {
  OriginalFiles all;
  all.path_ = folder;
  all.files_ = std::move(files);
  return all;
}

OriginalFiles OriginalFiles::open_around(const Path& folder, std::vector<OriginalFile> shards) {
  std::set<std::string> known;
  for (const OriginalFile& shard : shards) known.insert(shard.record.name);
  OriginalFiles all = of(folder, std::move(shards));
  std::vector<std::string> names;
  list_below(folder, "", 0, names, all.skipped_);
  for (const std::string& name : names) {
    if (known.contains(name)) continue;
    is_tensor_file(name) ? all.add_tensors(SafetensorsFile::open(folder / name), name, false)
                         : all.add_other(folder / name, name);
  }
  // As list_below() would have found them.
  std::ranges::sort(all.files_, {}, [](const OriginalFile& file) { return Path(file.record.name); });
  return all;
}

OriginalFiles OriginalFiles::open_model(const Path& folder_or_file) {
  OriginalFiles model;
  if (torch::add_if_pytorch(folder_or_file, model) || model.add_if_packed(folder_or_file, true) ||
      model.add_if_gguf(folder_or_file))
    return model;
  for (SafetensorsFile& file : open_checkpoint(folder_or_file)) {
    const Path& path = file.file().path();
    std::string name = path.has_parent_path() ? path.lexically_relative(model_folder(folder_or_file)) : path;
    model.add_tensors(std::move(file), std::move(name), true);
  }
  return model;
}

OriginalFiles OriginalFiles::open_all(const Path& folder_or_file) {
  OriginalFiles all;
  all.path_ = folder_or_file;
  if (all.add_if_packed(folder_or_file, false)) return all;
  if (std::error_code ignored; fs::is_directory(folder_or_file, ignored)) {
    all.add_folder(folder_or_file);
    return all;
  }
  all = open_model(folder_or_file);
  all.path_ = folder_or_file;
  if (folder_or_file.string().ends_with(kIndexSuffix))
    all.add_other(folder_or_file, folder_or_file.filename().string());
  return all;
}

}  // namespace zubda
