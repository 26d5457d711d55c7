#pragma once

#include "api/model_setup.h"
#include "server/listener.h"
#include "server/routes.h"
#include "zubda/model.h"

namespace zubda::server {

struct ServerOptions {
  ListenOptions listening;
  Guards guards;
  std::string name;
  std::string embedder;  ///< Of a model that is served beside a language model, or empty.
  std::string classifier;
  size_t parallel = 16;  ///< Answers that are written at once.
  size_t queue = 64;     ///< Answers that may wait.
  GenerateOptions generation;
  bool has_seed = false;
  std::function<void(const std::string& url)> on_ready;
};

/// Shares one runtime's budget between its models and its requests, and answers until SIGTERM.
class Server {
 public:
  /// Binds at once, so that a port in use shows before a model loads.
  Server(ServerOptions options, Meter& meter, const SiteOptions& site);

  void serve_encoder(api::ModelSetup& model);
  /// `load` loads the model, once its memory is settled. The result is for a report on it.
  api::LoadedModel serve_language(api::ModelSetup& model, FunctionRef<api::LoadedModel()> load);

 private:
  /// The least pool for requests: a body is parsed into many times its size, if it is text.
  uint64_t settle_pool_bytes(uint64_t usual_body, bool of_pictures);
  /// What requests take outside the pool: their threads, and one answer that found no room there.
  uint64_t unpooled_bytes() const;
  void serve(HeapPool& heap, RequestQueue* queue);

  ServerOptions options_;
  std::unique_ptr<Listener> listener_;
  EnergyAccount energy_;
  Services services_ = {energy_};
};

}  // namespace zubda::server
