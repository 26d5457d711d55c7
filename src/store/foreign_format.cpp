#include "store/foreign_format.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "base/error.h"

namespace zubda {
namespace {

using namespace std::string_view_literals;

/// A header's length can begin like any short magic number, but its upper half is zero and JSON follows.
bool starts_like_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 4) == "\0\0\0\0"sv &&
         "{ \t\r\n"sv.find(start[8]) != std::string_view::npos;
}

/// The PROTO opcode, a protocol from 2 to 5, and another opcode.
bool starts_like_pickle(std::string_view start) {
  return start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != '\0';
}

}  // namespace

void refuse_foreign_format(const File& file) {
  std::string start(std::min<uint64_t>(file.size(), 64), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  if (starts_like_safetensors(start)) return;

  const std::string name = printable(file.path().string());
  if (start.starts_with("GGUF")) {
    fail("{} is a GGUF file; give the safetensors model that it was made from", name);
  }
  if (start.starts_with("PK\x03\x04") || starts_like_pickle(start)) {
    fail("{} is a {}, which can run code and is never loaded; convert it to safetensors", name,
         start[0] == 'P' ? "zip archive such as a PyTorch pickle" : "Python pickle");
  }
  if (start.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder", name);
  }
  if (start.starts_with("<!DOCTYPE") || start.starts_with("<!doctype") || start.starts_with("<html")) {
    fail("{} is a web page, not weights; download the file itself", name);
  }
}

}  // namespace zubda
