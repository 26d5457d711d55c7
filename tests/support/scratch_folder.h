#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/file.h"

namespace zubda::testing {

/// A folder that lasts as long as a test.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = (std::filesystem::temp_directory_path() / "zubda-test-XXXXXX").string();
    if (mkdtemp(pattern.data()) == nullptr) fail("cannot make {}", pattern);
    path_ = pattern;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }

  Path write(std::string_view name, std::string_view bytes) const {
    File file = File::open_writable(path_ / name);
    file.resize(0);
    file.write_at(0, std::as_bytes(std::span(bytes)));
    return file.path();
  }

 private:
  Path path_;
};

}  // namespace zubda::testing
