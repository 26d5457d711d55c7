#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

// Which files hold a model's weights, for folders and hub repositories alike.

namespace zubda {

class Json;

/// A quantized classifier or text encoder.
constexpr std::string_view kIntegerFileName = "zubda-int.safetensors";
constexpr std::string_view kIndexSuffix = ".safetensors.index.json";

/// An index, or safetensors files, or neither if there are no such weights.
struct WeightFiles {
  std::string index;
  std::vector<std::string> files;
  bool numbered = false;  ///< The files are one whole series, as in model-00001-of-00002.safetensors.

  bool empty() const { return index.empty() && files.empty(); }
};

/// Chooses among the top-level `names` of the folder or repository `place`: model.safetensors, else its
/// index, else the only index, else the only numbered series, else every safetensors file but adapters.
/// A series with a gap is an error, and so is a choice between several.
WeightFiles choose_weight_files(std::span<const std::string> names, std::string_view place);

/// Says what `place` has in place of safetensors weights.
[[noreturn]] void fail_without_weights(std::span<const std::string> names, std::string_view place);

/// Whether the name is that of GGUF or pickled weights.
bool is_foreign_weight_name(std::string_view name);
/// Throws an Error that says what to do instead if the file's first bytes are those of GGUF, a pickle, a zip
/// archive, a Git LFS pointer or a web page. Never throws for a valid safetensors file.
void refuse_foreign_format(const File& file, bool takes_gguf = false);

/// Whether `name` is a relative path with no empty, "." or ".." part and no control character.
bool stays_inside_folder(std::string_view name);

/// The names in a folder, sorted; dangling links too.
std::vector<std::string> list_folder(const Path& folder);

/// The folder itself, or the one that holds a weights file.
Path model_folder(const Path& folder_or_file);

/// A *.safetensors.index.json file.
struct ShardIndex {
  std::map<std::string, std::string> shard_of;  ///< By tensor.
  std::vector<std::string> shards;              ///< Sorted, each once, and all inside the index's folder.

  static ShardIndex load(const Path& path);
  /// Errors name `source`.
  static ShardIndex read(const Json& json, const std::string& source);

  /// Whether the tensor is listed, but not in `shard`.
  bool puts_elsewhere(const std::string& tensor, const std::string& shard) const;
};

}  // namespace zubda
