#pragma once

#include "store/gguf/header.h"

// A GGUF model's metadata as the configs of transformers, so that the families read it like any other
// model's.

namespace zubda::gguf {

/// The member of such a config that says how the tensors differ from transformers'. It is stored in the
/// folders that `quantize` writes. models/families/gguf_layout.cpp reads it.
constexpr std::string_view kLayoutKey = "gguf_layout";

/// The values of a short tensor.
using ReadVector = FunctionRef<std::vector<float>(const TensorInfo& tensor)>;

/// config.json, from all of a model's parts. A field that would change the result is translated or refused.
Json model_config(std::span<const Header* const> parts, ReadVector read_vector);

/// generation_config.json.
Json generation_config(const Header& header);

}  // namespace zubda::gguf
