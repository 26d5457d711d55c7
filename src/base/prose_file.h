#pragma once

#include "base/text_file.h"

namespace zubda {

/// A text to score or calibrate a language model on, with LF line ends. Of JSON Lines, it is each row's
/// `text`, with an empty line between them.
std::string read_prose(const Path& path, size_t limit = kMaxTextFileBytes);

}  // namespace zubda
