#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "base/error.h"
#include "base/file.h"
#include "base/file_names.h"
#include "base/progress.h"

namespace zubda {
namespace {

constexpr std::string_view kPartialSuffix = ".partial";

Path folder_of(const Path& file) { return file.has_parent_path() ? file.parent_path() : "."; }
std::string partial_prefix(const Path& file) { return "." + file.filename().string() + "."; }
std::string link_to(const File& file) { return fmt::format("/proc/self/fd/{}", file.descriptor()); }

Path new_partial_name(const Path& file) {
  return file.parent_path() /
         fmt::format("{}{:07}{}", partial_prefix(file), std::random_device()() % 10'000'000, kPartialSuffix);
}

/// For report.json, report.`word`-1.json.
Path name_beside(const Path& file, std::string_view word) {
  return numbered_name(file.parent_path() / fmt::format("{}.{}-", file.stem().string(), word),
                       file.extension().string());
}

/// Removes what killed writers of `file` left. One that lives holds a lock.
void remove_stale_partials(const Path& file) {
  const std::string prefix = partial_prefix(file);
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder_of(file), error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    const size_t after_number = name.find_first_not_of("0123456789", prefix.size());
    if (!name.starts_with(prefix) || after_number == prefix.size() || after_number == std::string::npos ||
        name.substr(after_number) != kPartialSuffix)
      continue;
    const int descriptor = ::open(entry->path().c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) continue;
    if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0) ::unlink(entry->path().c_str());
    ::close(descriptor);
  }
}

const Path& regular_or_missing(const Path& path) {
  std::error_code ignored;
  if (const auto found = status(path, ignored); exists(found) && !is_regular_file(found))
    fail("cannot write {}: it is not a regular file; choose another name", path.string());
  return path;
}

File create_beside(const Path& path, const Path& partial) {
  const Path folder = folder_of(path);
  if (std::error_code ignored; !is_directory(folder, ignored))
    fail("cannot write {}: the folder {} does not exist", path.string(), folder.string());
  // A name that is too long must fail now, and not when all is written.
  if (::access(partial.c_str(), F_OK) != 0 && errno == ENAMETOOLONG)
    fail("cannot write {}: {}", path.string(), errno_text(ENAMETOOLONG));
  remove_stale_partials(path);
  std::optional<File> file = File::create_unnamed(folder, path);
  if (!file) file = File::open_writable(partial);
  ::flock(file->descriptor(), LOCK_EX | LOCK_NB);
  return std::move(*file);
}

}  // namespace

AtomicFile::AtomicFile(const Path& path, IfExists if_exists)
    : path_(follow_links(regular_or_missing(path))),
      partial_(new_partial_name(path_)),
      if_exists_(if_exists),
      found_version_(version_of(path_)),
      temporary_(create_beside(path_, partial_)) {
  if (if_exists != IfExists::kRefuse || found_version_.empty()) return;
  ::unlink(partial_.c_str());
  fail("{} already exists; add --force to replace it, or choose another name", path.string());
}

AtomicFile::~AtomicFile() {
  if (!finished_) ::unlink(partial_.c_str());
}

void AtomicFile::append(std::span<const std::byte> bytes) {
  temporary_.write_at(size_, bytes);
  size_ += bytes.size();
}

Path AtomicFile::readable_path() const {
  return temporary_.path() == partial_ ? partial_ : Path(link_to(temporary_));
}

void AtomicFile::commit() {
  temporary_.sync();
  mark_as_output(temporary_, path_.filename().string());
  try {
    take_name();
  } catch (const Error& error) {
    if (if_exists_ == IfExists::kReplace) throw;
    const Path kept = keep_elsewhere();
    if (kept.empty()) throw;
    finished_ = true;
    fail("{}; the finished file is kept as {}", error.what(), kept.string());
  }
  finished_ = true;
}

void AtomicFile::take_name() const {
  if (temporary_.path() != partial_ &&
      ::linkat(AT_FDCWD, link_to(temporary_).c_str(), AT_FDCWD, partial_.c_str(), AT_SYMLINK_FOLLOW) != 0)
    fail("cannot write {}: {}", path_.string(), errno_text(errno));
  struct stat old {};
  const bool replaces = ::lstat(path_.c_str(), &old) == 0;
  if (replaces && S_ISREG(old.st_mode)) ::fchmod(temporary_.descriptor(), old.st_mode & ACCESSPERMS);
  if (if_exists_ == IfExists::kReplace) return rename_durably(partial_, path_);
  if (!replaces && rename_if_free(partial_, path_)) return;
  if (!replaces || version_of(path_) != found_version_)
    fail("something else has written {} in the meantime, so it is not replaced", path_.string());
  if (old.st_size != 0 && output_mark(path_, path_.filename().string()) != OutputMark::kIntact) {
    const Path aside = name_beside(path_, "old");
    // With a link, the name is never without a file.
    if (::link(path_.c_str(), aside.c_str()) != 0 && !rename_if_free(path_, aside))
      fail("cannot write {}: {}", aside.string(), errno_text(EEXIST));
    note(printable(fmt::format("The earlier {} is kept as {}", path_.string(), aside.string())));
  }
  rename_durably(partial_, path_);
}

Path AtomicFile::keep_elsewhere() const {
  if (is_taken(partial_)) {
    try {
      if (Path name = name_beside(path_, "new"); rename_if_free(partial_, name)) return name;
    } catch (const Error&) {
      return partial_;
    }
    return partial_;
  }
  // Its folder has gone, or takes no more names.
  std::error_code error;
  Path copy = absolute(name_beside(path_.filename(), "new"), error);
  if (std::filesystem::copy_file(link_to(temporary_), copy, error)) return copy;
  if (error != std::errc::file_exists) remove(copy, error);
  return {};
}

void write_file(const Path& path, std::string_view text, IfExists if_exists) {
  AtomicFile file(path, if_exists);
  file.append(text);
  file.commit();
}

}  // namespace zubda
