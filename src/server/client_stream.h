#pragma once

#include <httplib.h>
#include <poll.h>

#include <span>

#include "base/stopwatch.h"

namespace zubda::server {

/// A connection as cpp-httplib reads and writes it. Its own stream limits only the pause between bytes; this
/// one limits the whole of a request, in time and size.
class ClientStream final : public httplib::Stream {
 public:
  ClientStream(int socket, double timeout_seconds) : socket_(socket), timeout_seconds_(timeout_seconds) {}
  ClientStream(const ClientStream&) = delete;
  ClientStream& operator=(const ClientStream&) = delete;
  /// Lets the client finish sending first: closing on unread bytes would discard the response.
  ~ClientStream() override;

  bool wait_for_bytes(double seconds) const { return !buffered_.empty() || wait_for(POLLIN, seconds); }
  enum class Part { kHeaders, kBody };
  /// From now, for the time limit.
  void allow(Part part, size_t bytes);
  bool is_overdue() const { return clock_.seconds() >= timeout_seconds_; }
  bool is_gone() const { return wait_for(POLLRDHUP, 0); }
  bool has_failed() const { return failed_; }

  bool is_readable() const override { return true; }
  bool is_writable() const override { return !failed_; }
  ssize_t read(char* to, size_t size) override;
  ssize_t write(const char* from, size_t size) override;
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return socket_; }

 private:
  bool wait_for(short events, double seconds) const;
  void hide_ranges(std::span<char> headers);

  int socket_;
  double timeout_seconds_;
  Stopwatch clock_;
  size_t allowed_ = 0;
  Part part_ = Part::kHeaders;
  size_t matched_ = 0;  ///< Letters of a Range header's name.
  bool failed_ = false;
  char buffer_[4096] = {};
  std::string_view buffered_;
};

}  // namespace zubda::server
