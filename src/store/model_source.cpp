#include "store/model_source.h"

#include "base/error.h"
#include "base/text_file.h"
#include "store/gguf/source.h"
#include "store/packed/model_tensors.h"
#include "store/weight_files.h"

namespace zubda {
namespace {

class FolderSource final : public ModelSource {
 public:
  explicit FolderSource(const Path& folder_or_file)
      : ModelSource(folder_or_file, model_folder(folder_or_file)) {}

  std::optional<uint64_t> size_of(const Path& file) const override {
    std::error_code error;
    // A broken link counts, so that reading it reports the damage.
    if (!exists(symlink_status(home() / file, error))) return std::nullopt;
    const uint64_t bytes = file_size(home() / file, error);
    return error ? 0 : bytes;
  }
  std::string read(const Path& file, size_t limit) const override { return read_file(home() / file, limit); }

 private:
  ModelTensors open_tensors() const override { return ModelTensors::open(path()); }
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

}  // namespace

JsonField ModelSource::json(const Path& file) const {
  const std::string shown = name_of(file);
  return JsonField::owning(
      has(file) ? Json::parse(without_infinity(decode_text(read(file), shown)), shown) : Json(), shown);
}

const JsonField& ModelSource::config() const {
  if (config_) return *config_;
  if (has("adapter_config.json")) {
    fail(
        "{} holds an adapter (adapter_config.json), which would not be applied; merge it into its base model "
        "first",
        name());
  }
  if (!has("config.json")) fail("{} has no config.json; give the model's whole folder", name());
  return config_.emplace(json("config.json"));
}

const ModelTensors& ModelSource::tensors() const {
  if (!tensors_) tensors_ = std::make_shared<const ModelTensors>(open_tensors());
  return *tensors_;
}

std::string ModelSource::name() const { return printable(home_.string()); }
std::string ModelSource::name_of(const Path& file) const { return printable((home_ / file).string()); }

std::unique_ptr<const ModelSource> open_source(const Path& folder_or_file) {
  if (auto source = gguf::open_if_gguf(folder_or_file)) return source;
  return std::make_unique<FolderSource>(folder_or_file);
}

}  // namespace zubda
