#include "server/client_stream.h"

namespace zubda::server {

ClientStream::~ClientStream() {
  constexpr double kLingerSeconds = 1;
  shutdown(socket_, SHUT_WR);
  const Stopwatch clock;
  while (clock.seconds() < kLingerSeconds && wait_for(POLLIN, 0.1) &&
         recv(socket_, buffer_, sizeof buffer_, MSG_DONTWAIT) > 0) {
  }
  close(socket_);
}

bool ClientStream::wait_for(short events, double seconds) const {
  pollfd watched = {socket_, events, 0};
  for (const Stopwatch clock;;) {
    const int ready = poll(&watched, 1, static_cast<int>(1000 * std::max(0.0, seconds - clock.seconds())));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

void ClientStream::allow(Part part, size_t bytes) {
  clock_ = {};
  part_ = part;
  allowed_ = bytes;
}

/// Renames the Range header. No route has ranges, and the library's pattern for them takes megabytes of
/// stack.
void ClientStream::hide_ranges(std::span<char> headers) {
  constexpr std::string_view kName = "\nrange";
  for (char& letter : headers) {
    const bool goes_on = std::tolower(static_cast<unsigned char>(letter)) == kName[matched_];
    matched_ = goes_on ? matched_ + 1 : letter == '\n' ? 1 : 0;
    if (matched_ < kName.size()) continue;
    letter = '_';
    matched_ = 0;
  }
}

ssize_t ClientStream::read(char* to, size_t size) {
  if (buffered_.empty() && !is_overdue() && wait_for(POLLIN, timeout_seconds_ - clock_.seconds() + 0.002))
    buffered_ = {buffer_, static_cast<size_t>(
                              std::max<ssize_t>(recv(socket_, buffer_, sizeof buffer_, MSG_DONTWAIT), 0))};
  const size_t count = buffered_.copy(to, std::min(size, allowed_));
  buffered_.remove_prefix(count);
  allowed_ -= count;
  if (part_ == Part::kHeaders) hide_ranges({to, count});
  return count != 0 ? static_cast<ssize_t>(count) : -1;
}

ssize_t ClientStream::write(const char* from, size_t size) {
  const Stopwatch clock;
  for (size_t sent = 0; sent < size && !failed_;) {
    const ssize_t count = send(socket_, from + sent, size - sent, MSG_NOSIGNAL | MSG_DONTWAIT);
    sent += std::max<ssize_t>(count, 0);
    failed_ = count < 0 && (errno != EAGAIN || !wait_for(POLLOUT, timeout_seconds_ - clock.seconds()));
  }
  return failed_ ? -1 : static_cast<ssize_t>(size);
}

}  // namespace zubda::server
