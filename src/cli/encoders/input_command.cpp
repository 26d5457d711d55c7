#include "cli/encoders/input_command.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/npy.h"
#include "base/progress.h"
#include "base/words.h"
#include "cli/encoders/span_output.h"

namespace zubda::cli {
namespace {

/// For each value of a result, as JSON and as text.
constexpr size_t kPrintingBytes = 512;

}  // namespace

void InputCommand::declare_inputs(Arguments& arguments, const std::string& output_help) {
  declare_model(arguments, job_.model);
  inputs_.declare(arguments, "Pictures, texts, folders, or files that list them");
  arguments.texts("--text-pair", inputs_.text_pairs, "The second text of a pair. Give one for each --text");
  arguments.text("-o,--output", "FILE", output_help, output_);
  job_.declare(arguments);
  declare_description(arguments, job_.description);
  metering_.declare(arguments);
}

void InputCommand::print_line(const encoders::Model& model, const encoders::Session::Result& result) const {
  // An empty line keeps the place of an input that failed.
  if (!result.problem.empty()) return write_output("\n");
  const encoders::Example& example = result.example;
  std::string line = line_of(model, result.outputs[0]);
  if (is_for_reading()) echo(example.holds_picture ? example.name : example.content, false, line);
  if (is_for_reading() && example.text_pair) echo(*example.text_pair, false, line += '\t');
  write_output(line + "\n");
}

void InputCommand::print_entry(const encoders::Model& model, const encoders::Session::Result& result,
                               bool first) const {
  const encoders::Example& example = result.example;
  std::string line = first ? R"({"input":")" : R"(,{"input":")";
  echo(example.holds_picture ? example.name : example.content, true, line);
  if (example.text_pair) echo(*example.text_pair, true, line += R"(","text_pair":")");
  Json::Object rest;
  if (!result.problem.empty()) {
    rest.emplace_back("error", printable(result.problem));
  } else if (is_for_reading() || !output_) {
    describe(model, result.outputs[0], rest);
  }
  line += rest.empty() ? "\"" : "\",";
  write_output(line + Json(std::move(rest)).dump().substr(1));
}

void InputCommand::run() {
  if (output_ && lower_case(output_->extension().string()) != ".npy")
    fail_usage("--output {} must end in .npy; for text, redirect standard output", output_->string());
  metering_.options().counts_gpus = false;
  const Metering::Scope metered = metering_.start();
  const encoders::Model model = job_.open();
  if (is_for_reading() && model.config.task == encoders::Task::kTokens) {
    refuse_flags(*this, {"--output", "--top"}, "a model that labels tokens");
    return print_spans(job_, metering_, model, inputs_.read(*this, job_, model), 0);
  }
  const size_t node = output_node(model);
  const std::vector<encoders::Example> examples = inputs_.read(*this, job_, model);
  const std::vector<float> missing(model.width_of(node), NAN);
  std::optional<AtomicFile> file;
  if (output_) {
    EncoderJob::check_output("--output", *output_, model, {inputs_.named.begin(), inputs_.named.end()});
    file.emplace(*output_).append(npy_header({examples.size(), missing.size()}));
  }
  const std::unique_ptr<encoders::Session> session =
      job_.load_session({&model}, metering_, kPrintingBytes * missing.size());

  Failures failures;
  Meter::Region request = region_of(metering_.meter(), "request");
  if (job_.json) write_output("{\"results\":[");
  session->run(examples, {&node, 1}, [&](const encoders::Session::Result& result) {
    const bool failed = failures.note_if_failed(result);
    if (file) file->append(std::as_bytes(failed ? missing : result.outputs[0]));
    if (job_.json) return print_entry(model, result, &result.example == examples.data());
    if (is_for_reading() || !file) print_line(model, result);
  });
  request.stop();
  if (file) file->commit();
  job_.finish_results(metering_, *session, failures, examples.size());
}

}  // namespace zubda::cli
