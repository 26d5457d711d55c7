#pragma once

#include "store/gguf/header.h"

// Which files hold a GGUF model. A split model's parts are NAME-00001-of-00003.gguf and so on, and only the
// first has its metadata.

namespace zubda::gguf {

/// The stem that all of a model's parts share, and their number.
std::pair<std::string, size_t> parse_file_name(std::string_view file);

/// An open file whose header has been checked against its size.
struct Part {
  explicit Part(const Path& path);

  File file;
  Header header;
};

/// The file itself, or a part of a folder's only GGUF model. Nothing if it is of another kind, or if the
/// folder has safetensors weights. A folder with several GGUF models is an error.
std::optional<Path> find_model(const Path& folder_or_file);

/// All of a model's parts, in order, from any one of them.
std::vector<std::shared_ptr<const Part>> open_parts(const Path& any_part);

}  // namespace zubda::gguf
