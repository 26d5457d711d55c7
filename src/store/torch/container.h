#pragma once

#include <cstdio>
#include <map>
#include <memory>

#include "store/torch/pickle.h"

struct zip;

namespace zubda::torch {

struct Stretch {
  const File* file;
  uint64_t offset;
  uint64_t bytes;
};

/// A temporary file, for data that cannot be read where they lie. It is made when it is first needed.
class Copies {
 public:
  explicit Copies(const File& source) : source_(source) {}

  /// Room for so many more bytes. Refuses to grow far beyond the source.
  Stretch reserve(uint64_t bytes);

 private:
  const File& source_;
  std::optional<File> file_;
  uint64_t used_ = 0;
};

/// What torch.save() writes: a pickle and storages, in a zip archive or, before PyTorch 1.6, one after
/// another. Errors do not name the file.
class Container {
 public:
  /// By a file's first bytes.
  static bool begins(std::string_view start);

  Container(const File& file, Copies& copies);

  const Pickle& pickle() const { return *pickle_; }
  Stretch storage(const std::string& key);

 private:
  void open_sequence();
  void open_archive();
  /// Inflates it if need be. Nothing if the archive lacks it.
  std::optional<Stretch> entry(const std::string& name);

  const File& file_;
  Copies& copies_;
  std::unique_ptr<Pickle> pickle_;
  std::map<std::string, Stretch> storages_;
  std::FILE* stream_ = nullptr;  ///< libzip owns it.
  std::shared_ptr<zip> archive_;
  std::string folder_;  ///< That of all entries.
};

}  // namespace zubda::torch
