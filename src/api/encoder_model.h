#pragma once

#include "api/encoder_setup.h"
#include "zubda/model.h"

namespace zubda::api {

/// A loaded classifier or text encoder. One thread at a time.
class EncoderModel {
 public:
  explicit EncoderModel(ModelSetup& setup);

  const encoders::Model& model() const { return model_; }
  /// A row of the node's values for each input. An error names the first that cannot be used.
  FloatRows run(const std::vector<Input>& inputs, size_t node);

 private:
  encoders::Example example_of(const Input& input, size_t number) const;

  encoders::Model model_;
  encoders::Session session_;
};

}  // namespace zubda::api
