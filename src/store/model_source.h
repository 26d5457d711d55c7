#pragma once

#include <memory>

#include "base/json_field.h"

namespace zubda {

class ModelTensors;
namespace gguf {
class Header;
}

/// A model as its loaders see it: a config, text files and tensors, all under the names that transformers
/// gives them. Another kind of model file implements the three pure functions, and is chosen in
/// open_source(). Nothing is read until it is asked for, so a model can be checked before it has its weights.
/// One thread at a time.
class ModelSource {
 public:
  virtual ~ModelSource() = default;

  /// Nothing if the model has no such file.
  virtual std::optional<uint64_t> size_of(const Path& file) const = 0;
  /// A file's bytes. An error if it is missing, or has more than `limit`.
  virtual std::string read(const Path& file, size_t limit = kMaxJsonFileBytes) const = 0;

  /// The metadata, if the model is a GGUF file. The tokenizer loads faster from it than from its text.
  virtual const gguf::Header* gguf_header() const { return nullptr; }

  virtual bool has(const Path& file) const { return size_of(file).has_value(); }
  /// Absent if the model has no such file.
  JsonField json(const Path& file) const;
  /// config.json, parsed once. An error if there is none, or if the model is an adapter.
  const JsonField& config() const;
  /// Opened once. Only their headers are read.
  const ModelTensors& tensors() const;

  /// The folder or the file that was opened.
  const Path& path() const { return path_; }
  /// What holds the model's files: a folder, or a file from whose metadata they are made.
  const Path& home() const { return home_; }
  /// That, and one of the files, for messages.
  std::string name() const;
  std::string name_of(const Path& file) const;

 protected:
  ModelSource(Path path, Path home) : path_(std::move(path)), home_(std::move(home)) {}

 private:
  virtual ModelTensors open_tensors() const = 0;

  Path path_;
  Path home_;
  mutable std::optional<JsonField> config_;
  mutable std::shared_ptr<const ModelTensors> tensors_;
};

/// A plain or packed model folder, one set of weights in it, or a GGUF file. resolve_model() finds that for a
/// hub name.
std::unique_ptr<const ModelSource> open_source(const Path& folder_or_file);

}  // namespace zubda
