#pragma once

#include "api/model_setup.h"
#include "engine/generate/speculation.h"

namespace zubda::api {

/// Sets up speculative decoding.
class Drafting {
 public:
  /// Between settle_memory() and loading the model, whose budget the draft is taken out of.
  void load(ModelSetup& model, const OpenedModel& opened);
  /// Null if it is off.
  Speculator* speculator() { return speculator_.get(); }

  bool speculates = false;
  bool refused = false;  ///< It was turned off in so many words.
  std::optional<std::string> draft_name;

 private:
  std::unique_ptr<Engine> draft_;
  std::unique_ptr<Speculator> speculator_;
};

}  // namespace zubda::api
