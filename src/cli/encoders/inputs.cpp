#include "cli/encoders/inputs.h"

#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "base/utf8.h"

namespace zubda::cli {

void Inputs::declare(Arguments& arguments, const std::string& help) {
  arguments.texts("INPUT", named, help + ". Default: the lines of standard input");
  arguments.texts("--text", texts, "A text, even if a file has that name. May be repeated");
}

std::vector<encoders::Example> Inputs::read(const Command& command, EncoderJob& job,
                                            const encoders::Model& model) const {
  const bool takes_images = model.graph.takes_images();
  if (takes_images && !texts.empty())
    fail_usage("--text is not for a model of pictures; give files or folders");
  encoders::DataOptions options = job.data_options(false);
  if (!text_pairs.empty() && text_pairs.size() != texts.size())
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
      if (named.size() + texts.size() == 1) throw;
      examples.push_back({input, input, {}, error.what()});
    }
  };
  if (named.empty() && texts.empty()) {
    if (standard_input_kind() == InputKind::kTerminal) fail_usage("give inputs, or pipe in one on each line");
    add_input("-");
  }
  size_t inputs = 0;
  size_t text_count = 0;
  for (const std::string& name : command.given_order) {
    if (name == "INPUT") add_input(named.at(inputs++));
    if (name != "--text") continue;
    encoders::Example& example = add_text(texts.at(text_count));
    if (!text_pairs.empty()) example.text_pair = text_pairs[text_count];
    ++text_count;
  }
  if (examples.empty()) fail("standard input has no lines; give inputs");
  return examples;
}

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

}  // namespace zubda::cli
