#pragma once

#include "cli/encoders/encoder_job.h"

namespace zubda::cli {

/// The inputs of a command that runs a classifier or a text encoder.
struct Inputs {
  void declare(Arguments& arguments, const std::string& help);
  /// In the order in which the command was given them.
  std::vector<encoders::Example> read(const Command& command, EncoderJob& job,
                                      const encoders::Model& model) const;

  std::vector<std::string> named;
  std::vector<std::string> texts;
  std::vector<std::string> text_pairs;
};

/// Adds an input to `line`, escaped for JSON or for a terminal. A long one is written out in pieces, since
/// escapes make it several times larger.
void echo(std::string_view input, bool json, std::string& line);

}  // namespace zubda::cli
