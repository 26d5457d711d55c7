#include "store/model_source.h"

#include "base/error.h"
#include "base/text_file.h"
#include "store/gguf/parts.h"
#include "store/gguf/source.h"
#include "store/packed/model_tensors.h"
#include "store/weight_files.h"

namespace zubda {
namespace {

/// A repository keeps its ONNX files in onnx/, below its configs and its tokenizer.
Path home_of(const Path& folder_or_file) {
  const Path folder = model_folder(folder_or_file);
  std::error_code ignored;
  const bool lies_below = folder.filename() == "onnx" && !exists(folder / "config.json", ignored) &&
                          exists(folder.parent_path() / "config.json", ignored);
  return lies_below ? model_folder(folder.parent_path() / "config.json") : folder;
}

class FolderSource final : public ModelSource {
 public:
  FolderSource(const Path& folder_or_file, std::optional<ModelTensors> opened)
      : ModelSource(folder_or_file, home_of(folder_or_file)), opened_(std::move(opened)) {}

  std::optional<uint64_t> size_of(const Path& file) const override {
    std::error_code error;
    // A broken link counts, so that reading it reports the damage.
    if (!exists(symlink_status(home() / file, error))) return std::nullopt;
    const uint64_t bytes = file_size(home() / file, error);
    return error ? 0 : bytes;
  }
  std::string read(const Path& file, size_t limit) const override { return read_file(home() / file, limit); }

 private:
  ModelTensors open_tensors() const override { return opened_ ? *opened_ : ModelTensors::open(path()); }

  std::optional<ModelTensors> opened_;
};

/// Python writes infinity as a bare word, as in Nemotron's config. It becomes the largest power of ten.
std::string without_infinity(std::string text) {
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (in_string && text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      in_string = !in_string;
    } else if (!in_string && text[at] == 'I' && text.compare(at, 8, "Infinity") == 0) {
      text.replace(at, 8, "1e308   ");
    }
  }
  return text;
}

/// Only its index says whether a packed file holds a GGUF model.
std::optional<ModelTensors> open_if_packed(const Path& folder_or_file) {
  std::error_code ignored;
  const Path path = is_directory(folder_or_file, ignored) ? folder_or_file / kPackedFileName : folder_or_file;
  try {
    if (is_regular_file(path, ignored) && PackedIndex::is_packed(SafetensorsFile::open(path)))
      return ModelTensors::open(folder_or_file);
  } catch (const Error&) {
    // The files beside it may be all that is wanted. If not, the error comes again.
    if (path.filename() == kPackedFileName && !exists(model_folder(folder_or_file) / "config.json", ignored))
      throw;
  }
  return std::nullopt;
}

}  // namespace

JsonField ModelSource::json(const Path& file) const {
  const std::string shown = name_of(file);
  return JsonField::owning(
      has(file) ? Json::parse(without_infinity(decode_text(read(file), shown)), shown) : Json(), shown);
}

const JsonField& ModelSource::config() const {
  if (config_) return *config_;
  if (has("adapter_config.json")) {
    fail("{} holds an adapter (adapter_config.json); give its base model, and this folder as --lora", name());
  }
  if (!has("config.json")) fail("{} has no config.json; give the model's whole folder", name());
  return config_.emplace(json("config.json"));
}

const ModelTensors& ModelSource::tensors() const {
  if (!tensors_) tensors_ = std::make_shared<const ModelTensors>(open_tensors());
  return *tensors_;
}

std::string ModelSource::name() const { return printable(home_.string()); }

std::string ModelSource::name_of(const Path& file) const {
  if (gguf_header() == nullptr) return printable((home_ / file).string());
  // The user has no such files.
  return name() + "'s " + (file.empty() ? "" : file.extension() == ".jinja" ? "chat template" : "metadata");
}

std::unique_ptr<const ModelSource> source_with(const ModelTensors& tensors) {
  return std::make_unique<FolderSource>(tensors.path(), tensors);
}

std::unique_ptr<const ModelSource> open_source(const Path& folder_or_file) {
  std::optional<ModelTensors> opened =
      gguf::find_model(folder_or_file) ? ModelTensors::open(folder_or_file) : open_if_packed(folder_or_file);
  if (opened && opened->files()[0].gguf != nullptr)
    return gguf::source_of(folder_or_file, std::move(*opened));
  return std::make_unique<FolderSource>(folder_or_file, std::move(opened));
}

}  // namespace zubda
