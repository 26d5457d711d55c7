#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/file_names.h"
#include "base/interrupt.h"
#include "base/units.h"

namespace zubda {
namespace {

[[noreturn]] void fail_system(const char* action, const Path& path) {
  const int code = errno;
  fail("cannot {} {}: {}", action, path.string(), errno_text(code));
}

struct stat status_of(int descriptor, const Path& path) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) fail_system("examine", path);
  return status;
}

std::string read_stream(int descriptor, const Path& name, size_t limit) {
  const auto refuse = [&] { fail("{} is larger than the limit of {}", name.string(), format_bytes(limit)); };
  const struct stat status = status_of(descriptor, name);
  if (S_ISDIR(status.st_mode)) fail("{} is a folder; give a file", name.string());
  if (static_cast<uint64_t>(status.st_size) > limit) refuse();

  constexpr size_t kStep = 1 << 16;
  std::string bytes;
  bytes.reserve(status.st_size + kStep);
  for (size_t filled = 0;;) {
    bytes.resize(filled + kStep);
    const ssize_t count = ::read(descriptor, bytes.data() + filled, kStep);
    if (count < 0 && errno != EINTR) fail_system("read", name);
    throw_if_interrupted();
    if (count > 0) filled += count;
    if (filled > limit) refuse();
    if (count == 0) {
      bytes.resize(filled);
      return bytes;
    }
  }
}

}  // namespace

File::File(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

std::optional<File> File::create_unnamed(const Path& folder, const Path& path) {
  if (::access("/proc/self/fd", X_OK) != 0) return std::nullopt;  // It is named through there.
  const int descriptor = ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
  return descriptor < 0 ? std::nullopt : std::optional(File(path, descriptor));
}

File File::open(const Path& path) {
  // O_NONBLOCK: opening a named pipe must not wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_system("open", path);
  File file(path, descriptor);
  if (!S_ISREG(status_of(descriptor, path).st_mode)) fail("{} is not a regular file", path.string());
  return file;
}

File File::open_writable(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_system("create", path);
  return {path, descriptor};
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  path_.swap(other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

uint64_t File::size() const { return status_of(descriptor_, path_).st_size; }

void File::read_at(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system("read", path_);
    if (count == 0) {
      fail("{} ends before offset {}: it was cut short; copy or download it again", path_.string(),
           offset + out.size());
    }
    offset += count;
    out = out.subspan(count);
  }
}

void File::for_each_piece(FunctionRef<void(std::span<const std::byte>)> visit) const {
  std::vector<std::byte> piece;
  for (uint64_t offset = 0, end = size(); offset < end; offset += piece.size()) {
    throw_if_interrupted();
    piece.resize(std::min<uint64_t>(1 << 20, end - offset));
    read_at(offset, piece);
    visit(piece);
  }
}

void File::write_at(uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system("write", path_);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void File::resize(uint64_t bytes) const {
  if (::ftruncate(descriptor_, static_cast<off_t>(bytes)) != 0) fail_system("resize", path_);
}

void File::sync() const {
  if (::fsync(descriptor_) != 0) fail_system("write", path_);
}

bool File::try_lock() const {
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) fail_system("lock", path_);
  return false;
}

void rename_durably(const Path& from, const Path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail_system("write", to);
  sync_folder(to.parent_path());
}

std::string read_file(const Path& path, size_t limit) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_system("open", path);
  const auto close_it = [](const int* open) { ::close(*open); };
  const std::unique_ptr<const int, decltype(close_it)> closer(&descriptor, close_it);
  return read_stream(descriptor, path, limit);
}

std::string read_standard_input(size_t limit) { return read_stream(STDIN_FILENO, "standard input", limit); }

}  // namespace zubda
