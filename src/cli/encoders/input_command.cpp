#include "cli/encoders/input_command.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/npy.h"
#include "base/progress.h"
#include "base/utf8.h"
#include "base/words.h"

namespace zubda::cli {
namespace {

/// For each value of a result, as JSON and as text.
constexpr size_t kPrintingBytes = 512;

/// Adds an input to `line`, escaped for JSON or for a terminal. A long one is written out in pieces, since
/// escapes make it several times larger.
void echo(std::string_view input, bool json, std::string& line) {
  constexpr size_t kPieceBytes = 1 << 16;
  while (!input.empty()) {
    size_t size = 0;
    while (size < std::min(input.size(), kPieceBytes)) size += decode_utf8(input.substr(size)).length;
    const std::string piece = repair_utf8(input.substr(0, size));
    const std::string escaped = json ? Json(piece).dump() : printable(piece);
    line += json ? escaped.substr(1, escaped.size() - 2) : escaped;
    input.remove_prefix(size);
    if (!input.empty()) write_output(std::exchange(line, ""));
  }
}

}  // namespace

void InputCommand::declare_inputs(Arguments& arguments, const std::string& output_help) {
  declare_model(arguments, job_.model);
  arguments.texts("INPUT", inputs_,
                  "Pictures, texts, folders, or files that list them. Default: the lines of standard input");
  arguments.texts("--text", texts_, "A text, even if a file has that name. May be repeated");
  arguments.texts("--text-pair", text_pairs_, "The second text of a pair. Give one for each --text");
  arguments.text("-o,--output", "FILE", output_help, output_);
  job_.declare(arguments);
  metering_.declare(arguments);
}

std::vector<encoders::Example> InputCommand::read_inputs(const encoders::Model& model) {
  const bool takes_images = model.graph.takes_images();
  if (takes_images && !texts_.empty())
    fail_usage("--text is not for a model of pictures; give files or folders");
  encoders::DataOptions options = job_.data_options(false);
  if (!text_pairs_.empty() && text_pairs_.size() != texts_.size())
    fail_usage("--text-pair must be given once for each --text");
  std::vector<encoders::Example> examples;
  const auto add_all = [&](std::vector<encoders::Example> more) {
    options.most_bytes = bytes_left_after(more, options.most_bytes);
    std::ranges::move(more, std::back_inserter(examples));
  };
  const auto add_text = [&](const std::string& text) -> encoders::Example& {
    return examples.emplace_back(encoders::Example{fmt::format("input {}", examples.size() + 1), text});
  };
  const auto add_input = [&](const std::string& input) {
    if (input == "-") return add_all(read_piped_examples(model, options));
    if (std::error_code missing;
        !takes_images && !std::filesystem::exists(input, missing) && !encoders::is_data_name(input)) {
      if (input.find('/') != std::string::npos && input.find(' ') == std::string::npos)
        note("There is no file {}, so that is taken as a text", quote(input));
      add_text(input);
      return;
    }
    try {
      add_all(read_examples(input, model, options));
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      if (inputs_.size() + texts_.size() == 1) throw;
      examples.push_back({input, input, {}, error.what()});
    }
  };
  if (inputs_.empty() && texts_.empty()) {
    if (standard_input_kind() == InputKind::kTerminal) fail_usage("give inputs, or pipe in one on each line");
    add_input("-");
  }
  size_t inputs = 0;
  size_t texts = 0;
  for (const std::string& name : given_order) {
    if (name == "INPUT") add_input(inputs_.at(inputs++));
    if (name != "--text") continue;
    encoders::Example& example = add_text(texts_.at(texts));
    if (!text_pairs_.empty()) example.text_pair = text_pairs_[texts];
    ++texts;
  }
  if (examples.empty()) fail("standard input has no lines; give inputs");
  return examples;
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
  const size_t node = output_node(model);
  const std::vector<encoders::Example> examples = read_inputs(model);
  const std::vector<float> missing(model.width_of(node), NAN);
  std::optional<AtomicFile> file;
  if (output_) {
    EncoderJob::check_output("--output", *output_, model, {inputs_.begin(), inputs_.end()});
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
