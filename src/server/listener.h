#pragma once

#include <memory>

#include "server/exchange.h"

namespace zubda::server {

struct ListenOptions {
  std::string host = "127.0.0.1";
  int port = 8080;  ///< 0: any that is free.
  size_t most_body_bytes = 0;
  size_t most_connections = 0;
  /// For a request's headers, for its body, and for each write to be taken.
  double timeout_seconds = 30;
};

/// Takes HTTP connections, each on a thread of its own. cpp-httplib reads and writes the protocol.
class Listener {
 public:
  /// Never throws.
  using Handler = std::function<Response(const Request&)>;

  /// Binds at once, so that a port in use shows before a model loads.
  explicit Listener(const ListenOptions& options);
  /// Stops, and waits for the responses under way.
  ~Listener();

  int port() const;
  bool is_on_loopback() const;

  /// Each request is charged to `heap`.
  void start(const ListenOptions& limits, HeapPool& heap, Handler handler);
  /// Takes no more connections, and closes those that are idle.
  void stop();
  size_t connections() const;

 private:
  class Core;
  std::unique_ptr<Core> core_;
};

}  // namespace zubda::server
