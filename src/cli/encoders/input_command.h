#pragma once

#include "cli/encoders/inputs.h"

namespace zubda::cli {

/// A command that gives a result for each of its inputs, as soon as it has it.
class InputCommand : public Command {
 public:
  void run() final;

 protected:
  void declare_inputs(Arguments& arguments, const std::string& output_help);
  virtual size_t output_node(const encoders::Model& model) const = 0;
  /// Whether results are printed though they are also saved, and a line ends with its input.
  virtual bool is_for_reading() const = 0;
  virtual std::string line_of(const encoders::Model& model, std::span<const float> output) const = 0;
  virtual void describe(const encoders::Model& model, std::span<const float> output,
                        Json::Object& entry) const = 0;

  EncoderJob job_;

 private:
  void print_line(const encoders::Model& model, const encoders::Session::Result& result) const;
  void print_entry(const encoders::Model& model, const encoders::Session::Result& result, bool first) const;

  Inputs inputs_;
  std::optional<Path> output_;
  Metering metering_;
};

}  // namespace zubda::cli
