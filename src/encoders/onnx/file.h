#pragma once

#include <map>
#include <memory>

#include "base/file.h"
#include "encoders/onnx/constant.h"

// An ONNX file as it is read. Its weights stay on the disk.
namespace zubda::encoders::onnx {

struct Operation {
  bool has(const std::string& key) const { return attributes.contains(key); }
  Dims integers(const std::string& key, Dims usual = {}) const {
    return has(key) ? attributes.at(key).integers() : std::move(usual);
  }
  double number(const std::string& key, double usual) const {
    return has(key) ? attributes.at(key).scalar() : usual;
  }
  int64_t integer(const std::string& key, int64_t usual) const {
    return has(key) ? to_integer(number(key, 0)) : usual;
  }
  std::string word(const std::string& key) const { return words.contains(key) ? words.at(key) : ""; }

  std::string type;  ///< After its domain, if that is not ONNX's own.
  std::string name;
  std::vector<std::string> inputs;  ///< One that is left out has no name.
  std::vector<std::string> outputs;
  std::map<std::string, Constant> attributes = {};
  std::map<std::string, std::string> words = {};
};

struct Input {
  std::string name;
  Dims shape;  ///< A free size is 0.
};

struct ModelFile {
  /// Errors name the file.
  static ModelFile read(const Path& path);

  bool takes_images() const { return !inputs.empty() && inputs[0].shape.size() == 4; }
  /// The output that is the model's result.
  const std::string& result() const;
  /// Null if no operation makes it.
  const Operation* maker_of(const std::string& value) const;

  Path path;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  std::vector<Operation> operations;
  std::map<std::string, Constant> constants;
  std::map<std::string, std::string> metadata;
};

/// The path itself if it is such a file; or the one in a folder that has no other weights.
std::optional<Path> find_file(const Path& folder_or_file);

}  // namespace zubda::encoders::onnx
