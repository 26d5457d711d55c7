#pragma once

#include "store/gguf/header.h"
#include "store/model_source.h"

namespace zubda::gguf {

/// `tensors` are those of a GGUF model, as it is or packed. A projector or an adapter is an error.
std::unique_ptr<const ModelSource> source_of(const Path& folder_or_file, ModelTensors tensors);

/// For checking a model before it is downloaded: it has configs and text files, and no tensors.
std::unique_ptr<const ModelSource> source_of_headers(std::vector<Header> parts);

}  // namespace zubda::gguf
