#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace zubda {

enum class InputKind { kTerminal, kFile, kPipe, kNothing };

InputKind standard_input_kind();
/// For a launcher's child, whose pipe carries what the launcher reads: whether that is a terminal.
bool launcher_reads_terminal();
bool standard_output_is_terminal();

/// Waits until standard input has data or has ended. False if it takes longer than `seconds`.
bool wait_for_input(double seconds);

/// Shows `prompt` on standard error and reads a message from the terminal: one line, or several if they are
/// pasted together. Nothing at the end of input. Ctrl-C throws Interrupted.
std::optional<std::string> read_message(std::string_view prompt);

/// Writes to standard output at once. A failed write is an error.
void write_output(std::string_view text);

}  // namespace zubda
