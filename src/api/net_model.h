#pragma once

#include "api/model_setup.h"
#include "api/net_setup.h"
#include "zubda/model.h"

namespace zubda::api {

/// A loaded classifier or text encoder. One thread at a time.
class NetModel {
 public:
  NetModel(const ModelSetup& setup, const LoadOptions& options);

  const net::Model& model() const { return model_; }
  /// A row of the node's values for each input. An error names the first that cannot be used.
  FloatRows run(const std::vector<Input>& inputs, size_t node);

 private:
  net::Example example_of(const Input& input, size_t number) const;

  net::Model model_;
  net::Session session_;
};

}  // namespace zubda::api
