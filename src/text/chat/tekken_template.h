#pragma once

#include <optional>
#include <string>

#include "store/model_source.h"

namespace zubda {

/// For a model whose only account of chats is the version in its tekken.json: a template that writes them as
/// mistral-common does. Nothing if that version is not known.
std::optional<std::string> tekken_template(const ModelSource& source);

}  // namespace zubda
