#include "quantize/work_cache.h"

#include <random>

#include "base/checksum.h"
#include "base/error.h"

namespace zubda {
namespace {

uint64_t checksum_of_text(std::string_view text) { return checksum_of(std::as_bytes(std::span(text))); }

}  // namespace

std::string_view Record::next() {
  const std::string_view rest = std::string_view(bytes_).substr(read_);
  if (rest.size() < sizeof(uint64_t) || load<uint64_t>(rest.data()) > rest.size() - sizeof(uint64_t))
    fail("a cached record ends too soon; empty the --cache folder");
  const std::string_view bytes = rest.substr(sizeof(uint64_t), load<uint64_t>(rest.data()));
  read_ += sizeof(uint64_t) + bytes.size();
  return bytes;
}

Path WorkCache::usual_root() {
  if (const char* base = std::getenv("XDG_CACHE_HOME"); base != nullptr && *base != '\0')
    return Path(base) / "zubda";
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0')
    return Path(home) / ".cache" / "zubda";
  fail_usage("HOME is not set, so there is nowhere to keep statistics; give --cache");
}

WorkCache::WorkCache(const Path& root, std::string_view dependencies)
    : folder_(root / fmt::format("{:016x}", checksum_of_text(dependencies))) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) fail("cannot create {}: {}; give another --cache", folder_.string(), error.message());
}

std::optional<Record> WorkCache::find(const std::string& name) const {
  if (std::error_code ignored; !std::filesystem::exists(folder_ / name, ignored)) return std::nullopt;
  std::string bytes = read_file(folder_ / name, SIZE_MAX / 2);
  if (bytes.size() < sizeof(uint64_t)) return std::nullopt;
  const auto checksum = load<uint64_t>(&bytes[bytes.size() - sizeof(uint64_t)]);
  bytes.resize(bytes.size() - sizeof checksum);
  if (checksum != checksum_of_text(bytes)) return std::nullopt;
  return Record(std::move(bytes));
}

Record WorkCache::require(const std::string& name) const {
  std::optional<Record> record = find(name);
  if (!record)
    fail("{} is missing or damaged; delete {} and run again", (folder_ / name).string(), folder_.string());
  return std::move(*record);
}

void WorkCache::keep(const std::string& name, const Record& record) const {
  AtomicFile file(folder_ / name, IfExists::kReplace);
  const uint64_t checksum = checksum_of_text(record.bytes());
  file.append(record.bytes());
  file.append(std::as_bytes(std::span(&checksum, 1)));
  file.commit();
}

File WorkCache::temporary() const {
  File file = File::open_writable(folder_ / fmt::format("temporary-{}", std::random_device()()));
  std::filesystem::remove(file.path());
  return file;
}

}  // namespace zubda
