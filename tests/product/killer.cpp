// With ZUBDA_TEST_KILL_AT=N, the process gets SIGKILL in place of its Nth call that changes a file. Without
// it, each such call prints a line. With ZUBDA_TEST_FULL_AT=N, that call fails as on a full disk instead.
// ZUBDA_TEST_LACKS may name "flags" and "links", which some file systems lack.
#include <dlfcn.h>
#include <sys/types.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

// Declared here, since their headers, and <atomic>, would declare the calls below too.
extern "C" int raise(int signal_number);
extern "C" ssize_t write(int descriptor, const void* bytes, size_t count);

namespace {

long calls = 0;

bool lacks(const char* feature) {
  const char* list = std::getenv("ZUBDA_TEST_LACKS");
  return list != nullptr && std::strstr(list, feature) != nullptr;
}

int fail_with(int code) {
  errno = code;
  return -1;
}

template <typename Result, typename... Arguments>
Result count_and_call(const char* name, Arguments... arguments) {
  constexpr int kKill = 9;
  const char* fatal = std::getenv("ZUBDA_TEST_KILL_AT");
  const char* full = std::getenv("ZUBDA_TEST_FULL_AT");
  if (full != nullptr && __atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST) == std::atol(full))
    return fail_with(ENOSPC);
  for (const char* part : {"[change] ", name, "\n"}) {
    if (fatal == nullptr && write(2, part, std::strlen(part)) < 0) std::abort();
  }
  if (fatal != nullptr && __atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST) >= std::atol(fatal)) raise(kKill);
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

extern "C" {
ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
  return count_and_call<ssize_t>("pwrite", file, bytes, count, offset);
}
int fsync(int file) { return count_and_call<int>("fsync", file); }
int ftruncate(int file, off_t length) { return count_and_call<int>("ftruncate", file, length); }
int mkdir(const char* path, mode_t mode) { return count_and_call<int>("mkdir", path, mode); }
int remove(const char* path) { return count_and_call<int>("remove", path); }
int rename(const char* from, const char* to) { return count_and_call<int>("rename", from, to); }
int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) {
  if (lacks("flags")) return fail_with(EINVAL);
  return count_and_call<int>("renameat2", from_folder, from, to_folder, to, flags);
}
int link(const char* from, const char* to) {
  return lacks("links") ? fail_with(EPERM) : count_and_call<int>("link", from, to);
}
int unlink(const char* path) { return count_and_call<int>("unlink", path); }
}
