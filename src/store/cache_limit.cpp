#include "store/cache_limit.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/file_names.h"
#include "base/progress.h"
#include "base/units.h"

namespace zubda {
namespace {

constexpr uint64_t kUsualCacheBytes = 20'000'000'000;
/// A record's name is one of these; or, for those that end in a dash, that and numbers.
constexpr std::array<std::string_view, 13> kRecordKinds = {
    "summary", "site-",    "gradient-", "outputs",    "training", "feedback-", "metric-",
    "layer-",  "trained-", "text-",     "temporary-", "draft",    "usage"};

bool is_record_name(std::string_view name) {
  // One that was being written is .NAME.NUMBER.partial.
  if (name.starts_with('.') && name.ends_with(".partial")) name = name.substr(1, name.find('.', 1) - 1);
  return std::ranges::any_of(kRecordKinds, [&](std::string_view kind) {
    if (!kind.ends_with('-')) return name == kind;
    return name.starts_with(kind) && name.find_first_not_of("0123456789-q", kind.size()) == std::string::npos;
  });
}

struct CacheFolder {
  bool is_of_quantizing() const {
    return std::ranges::any_of(records, [](const Path& record) {
      const std::string name = record.filename();
      return name.find("draft") == std::string::npos && name.find("usage") == std::string::npos;
    });
  }

  Path path;
  std::filesystem::file_time_type used;
  std::vector<Path> records = {};
  uint64_t bytes = 0;
};

/// Each comes after those inside it.
void find_cache_folders(const Path& parent, CacheFolder* own, std::vector<CacheFolder>& found) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(parent, error), end; !error && entry != end;
       entry.increment(error)) {
    const Path& path = entry->path();
    const std::string name = path.filename();
    std::error_code gone;
    if (name.size() == 16 && name.find_first_not_of("0123456789abcdef") == std::string::npos &&
        is_real_folder(path)) {
      CacheFolder folder = {path, last_write_time(path, gone)};
      find_cache_folders(path, &folder, found);
      found.push_back(std::move(folder));
    } else if (own != nullptr && is_record_name(name) && is_regular_file(symlink_status(path, gone))) {
      own->records.push_back(path);
      if (const uint64_t bytes = file_size(path, gone); !gone) own->bytes += bytes;
    }
  }
}

/// Holds -1 if the folder cannot be opened.
CacheLock open_folder(const Path& folder) {
  return {new int(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)), [](const int* descriptor) {
            if (*descriptor >= 0) ::close(*descriptor);
            delete descriptor;
          }};
}

/// Null if it is in use.
CacheLock lock_to_remove(const Path& folder) {
  CacheLock lock = open_folder(folder);
  return *lock < 0 || (::flock(*lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ? nullptr : lock;
}

}  // namespace

Path usual_cache_root() {
  if (const char* base = std::getenv("XDG_CACHE_HOME"); base != nullptr && *base != '\0')
    return Path(base) / "zubda";
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0')
    return Path(home) / ".cache" / "zubda";
  fail_usage(
      "HOME is not set, so there is nowhere to keep a cache; set XDG_CACHE_HOME, or give quantize --cache");
}

CacheLock use_cache_folder(const Path& folder) {
  // Another process may remove it before it is locked.
  for (int tries = 0; tries < 8; ++tries) {
    std::error_code error;
    create_directories(folder, error);
    if (error) fail("cannot create {}: {}; give another --cache", folder.string(), error.message());
    CacheLock lock = open_folder(folder);
    struct stat status {};
    ::flock(*lock, LOCK_SH);
    if (::fstat(*lock, &status) != 0 || status.st_nlink == 0) continue;
    ::futimens(*lock, nullptr);
    return lock;
  }
  fail("cannot open {}; give another --cache", folder.string());
}

std::optional<uint64_t> cache_size_setting() {
  const char* text = std::getenv("ZUBDA_CACHE_SIZE");
  if (text == nullptr || *text == '\0') return std::nullopt;
  return text == std::string_view("0") ? 0 : parse_bytes("ZUBDA_CACHE_SIZE", text);
}

CacheSurvey survey_cache(const Path& root, std::optional<uint64_t> size) {
  std::vector<CacheFolder> folders;
  find_cache_folders(root, nullptr, folders);
  CacheSurvey survey = {0, size.value_or(kUsualCacheBytes)};
  for (const CacheFolder& folder : folders) {
    survey.bytes += folder.bytes;
    survey.quantizing_bytes += folder.is_of_quantizing() ? folder.bytes : 0;
  }
  std::error_code unknown;
  if (const auto disk = space(root, unknown); !size && !unknown && disk.capacity != 0)
    survey.limit_bytes = std::min<uint64_t>(kUsualCacheBytes, (disk.available + survey.bytes) / 4);
  return survey;
}

uint64_t trim_cache(const Path& root, uint64_t limit, bool spares) {
  std::vector<CacheFolder> folders;
  find_cache_folders(root, nullptr, folders);
  uint64_t bytes = 0;
  for (const CacheFolder& folder : folders) bytes += folder.bytes;
  std::vector<CacheFolder> order = folders;
  // One that could never fit goes first, or it would drive out all others and then go too.
  std::ranges::sort(order, {},
                    [&](const CacheFolder& folder) { return std::pair(folder.bytes <= limit, folder.used); });
  uint64_t removed = 0;
  for (const CacheFolder& folder : order) {
    if (bytes - removed <= limit && limit != 0) break;
    if (spares && folder.is_of_quantizing()) continue;
    const CacheLock lock = lock_to_remove(folder.path);
    if (!lock) continue;
    for (const Path& record : folder.records) {
      std::error_code error;
      if (remove(record, error); error) fail("cannot remove {}: {}", record.string(), error.message());
    }
    removed += folder.bytes;
  }
  for (const CacheFolder& folder : folders) {
    if (const CacheLock lock = lock_to_remove(folder.path)) ::rmdir(folder.path.c_str());  // If it is empty.
  }
  return removed;
}

void trim_cache_with_note(const Path& root, std::optional<uint64_t> size, bool spares) {
  const uint64_t limit = survey_cache(root, size).limit_bytes;
  if (const uint64_t removed = trim_cache(root, limit, spares); removed != 0) {
    note("Removed {} from the cache, to keep it within {}; ZUBDA_CACHE_SIZE sets that limit",
         format_bytes(removed), format_bytes(limit));
  }
}

}  // namespace zubda
