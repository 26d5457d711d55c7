#pragma once

#include "store/model_source.h"

namespace zubda::encoders {

/// What a user says of a model whose files do not. Each is the text of the flag of its name, or empty.
struct Description {
  bool operator==(const Description&) const = default;
  bool empty() const { return *this == Description(); }

  std::string arch;
  std::string labels;
  std::string preprocess;
  std::string resize;
  std::string crop;
  std::string mean;
  std::string std;
  std::string interpolation;
};

/// A model's config.json, if it has one, with what an ONNX file's metadata says over that, and the
/// description over both. docs/file-format.md has the fields that this adds.
JsonField described_config(const ModelSource& source, const Description& description);

}  // namespace zubda::encoders
