#pragma once

#include <string>
#include <string_view>

#include "base/file.h"

namespace zubda {

constexpr size_t kMaxTextFileBytes = size_t{1} << 30;

/// Saved text as UTF-8: drops a byte-order mark and converts UTF-16. Any other encoding is an error that
/// names `source` and the line. Line ends are kept.
std::string decode_text(std::string bytes, std::string_view source);

/// CRLF and CR become LF, as in Python's text mode.
std::string normalize_line_ends(std::string text);

/// If every line ends in CRLF, as Windows saves them, makes that LF. Mixed line ends are content, and stay.
std::string undo_windows_line_ends(std::string text);

/// A text file as its author saw it: decoded, with Windows line ends undone.
std::string read_text_file(const Path& path, size_t limit = kMaxTextFileBytes);

}  // namespace zubda
