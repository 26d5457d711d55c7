#include "base/terminal.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "base/interrupt.h"

namespace zubda {
namespace {

/// The terminal driver drops whatever is typed beyond this many bytes of a line.
constexpr size_t kTerminalLineBytes = 4095;
constexpr double kPasteSeconds = 0.02;

/// With its line end. Empty at the end of input.
std::string read_line() {
  // Polling, unlike reading, also notices a Ctrl-C that another thread received.
  while (!wait_for_input(0.1)) {
  }
  std::array<char, kTerminalLineBytes + 1> buffer{};
  const ssize_t count = ::read(STDIN_FILENO, buffer.data(), buffer.size());
  throw_if_interrupted();
  return {buffer.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))};
}

/// Such as "pipe:[1234]". Empty if it cannot be seen.
std::string input_of(int process) {
  std::error_code hidden;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/fd/0", process), hidden);
}

int parent_of(int process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  int parent = 0;
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) parent = std::stoi(line.substr(5));
  }
  return parent;
}

}  // namespace

InputKind standard_input_kind() {
  struct stat status {};
  if (isatty(STDIN_FILENO) != 0) return InputKind::kTerminal;
  if (fstat(STDIN_FILENO, &status) != 0) return InputKind::kNothing;
  if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)) return InputKind::kPipe;
  return S_ISREG(status.st_mode) ? InputKind::kFile : InputKind::kNothing;
}

bool launcher_reads_terminal() {
  const std::string own = input_of(getpid());
  int launcher = getppid();
  while (launcher != 0 && input_of(launcher) == own) launcher = parent_of(launcher);  // Scripts in between.
  const std::string input = input_of(launcher);
  return input.starts_with("/dev/pts/") || input.starts_with("/dev/tty");
}

bool standard_output_is_terminal() { return isatty(STDOUT_FILENO) != 0; }

bool wait_for_input(double seconds) {
  pollfd input = {STDIN_FILENO, POLLIN, 0};
  const int ready = poll(&input, 1, static_cast<int>(std::max(seconds, 0.0) * 1000));
  throw_if_interrupted();
  return ready > 0;
}

std::optional<std::string> read_message(std::string_view prompt) {
  const bool typed_ahead = wait_for_input(0);
  std::fwrite(prompt.data(), 1, prompt.size(), stderr);
  std::string message;
  bool cut = false;
  for (std::string line = read_line(); !line.empty(); line = read_line()) {
    cut = cut || line.size() > kTerminalLineBytes;
    message += line;
    if (line.ends_with('\n') && (typed_ahead || !wait_for_input(kPasteSeconds))) break;
  }
  if (message.empty()) return std::nullopt;
  if (cut)
    fail("the terminal cuts lines at {} bytes; break the text into lines, or pipe it in", kTerminalLineBytes);
  if (message.ends_with('\n')) message.pop_back();
  return message;
}

void write_output(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(STDOUT_FILENO, text.data(), text.size());
    if (const int code = errno; count < 0 && code != EINTR)
      fail("cannot write to standard output: {}", errno_text(code));
    text.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

}  // namespace zubda
