#include "cli/net/input_command.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/npy.h"
#include "base/progress.h"
#include "base/text_file.h"
#include "base/utf8.h"

namespace zubda::cli {

void InputCommand::declare_inputs(Arguments& arguments, const std::string& output_help) {
  declare_model(arguments, job_.model);
  arguments.texts("INPUT", inputs_,
                  "Pictures, texts, folders, or files that list them. Default: the lines of standard input");
  arguments.texts("--text", texts_, "A text, even if a file has that name. May be repeated");
  arguments.text("-o,--output", "FILE", output_help, [this](const std::string& path) { output_ = path; });
  job_.declare(arguments);
  metering_.declare(arguments);
}

std::vector<net::Example> InputCommand::read_inputs(const net::Model& model) const {
  const bool takes_images = model.graph.takes_images();
  if (takes_images && !texts_.empty())
    fail_usage("--text is not for a model of pictures; give files or folders");
  net::DataOptions options = job_.data_options(false);
  std::vector<net::Example> examples;
  const auto add_all = [&](std::vector<net::Example> more) {
    for (const net::Example& example : more)
      options.most_bytes -= std::min(options.most_bytes, example.name.size() + example.content.size());
    std::ranges::move(more, std::back_inserter(examples));
  };
  const auto add_text = [&](const std::string& text) {
    examples.push_back({fmt::format("input {}", examples.size() + 1), text});
  };
  const bool by_default = inputs_.empty() && texts_.empty();
  if (by_default && standard_input_kind() == InputKind::kTerminal)
    fail_usage("give inputs, or pipe in one on each line");
  for (const std::string& input : by_default ? std::vector<std::string>{"-"} : inputs_) {
    std::error_code missing;
    if (input == "-") {
      const std::string text = decode_text(read_standard_input(options.most_bytes), "standard input");
      add_all(examples_of_lines(normalize_line_ends(text), "standard input", model, "", options));
    } else if (!takes_images && !std::filesystem::exists(input, missing) && !net::is_data_name(input)) {
      if (input.find('/') != std::string::npos && input.find(' ') == std::string::npos)
        note(fmt::format("There is no file {}, so that is taken as a text", quote(input)));
      add_text(input);
    } else {
      try {
        add_all(read_examples(input, model, options));
      } catch (const Error& error) {
        if (inputs_.size() + texts_.size() == 1) throw;
        examples.push_back({input, input, {}, error.what()});
      }
    }
  }
  std::ranges::for_each(texts_, add_text);
  if (examples.empty()) fail("standard input has no lines; give inputs");
  return examples;
}

void InputCommand::run() {
  metering_.options().counts_gpus = false;
  const Metering::Scope metered = metering_.start();
  const net::Model model = job_.open();
  const size_t node = output_node(model);
  const std::vector<net::Example> examples = read_inputs(model);
  const std::vector<float> missing(model.graph.shape_of(node).channels, NAN);
  std::optional<AtomicFile> file;
  if (output_) {
    if (output_->extension() != ".npy")
      fail_usage("--output {} must end in .npy; for text, redirect standard output", output_->string());
    NetJob::check_output("--output", *output_, model, {inputs_.begin(), inputs_.end()});
    file.emplace(*output_).append(npy_header({examples.size(), missing.size()}));
  }
  const std::unique_ptr<net::Session> session = job_.load({&model}, metering_);

  Failures failures;
  const bool prints = always_prints() || !file;
  Meter::Region request = region_of(metering_.meter(), "request");
  if (job_.json) write_output("{\"results\":[");
  session->run(examples, {&node, 1}, [&](const net::Session::Result& result) {
    const bool failed = failures.note_if_failed(result);
    if (file) file->append(std::as_bytes(failed ? missing : result.outputs[0]));
    const std::string input = repair_utf8(result.example.content);
    if (!job_.json) {
      // An empty line keeps the place of an input that failed.
      if (prints) write_output((failed ? "" : line_of(model, result.outputs[0], input)) + "\n");
      return;
    }
    Json::Object entry = {{"input", input}};
    if (failed) entry.emplace_back("error", printable(result.problem));
    if (!failed && prints) describe(model, result.outputs[0], entry);
    write_output((&result.example == examples.data() ? "" : ",") + Json(std::move(entry)).dump());
  });
  request.stop();
  metering_.count(examples.size() - failures.count(), 0, 0);
  if (file) file->commit();
  if (job_.json) {
    Json::Object report = {{"failed_items", failures.count()}};
    session->describe(report);
    write_output("]," + metering_.with_report(std::move(report)).dump().substr(1) + "\n");
  } else {
    metering_.note_report();
  }
  failures.fail_if_any(examples.size());
}

}  // namespace zubda::cli
