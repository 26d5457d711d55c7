#include "base/error.h"
#include "base/terminal.h"
#include "base/text_file.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"
#include "store/model_source.h"
#include "store/weight_files.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda::cli {
namespace {

class TokenizeCommand final : public Command {
 public:
  Help help() const override {
    return {"tokenize", "Print a text's token ids, with no special tokens added",
            "zubda tokenize HuggingFaceTB/SmolLM2-135M-Instruct --file notes.txt"};
  }

  void declare(Arguments& arguments) override {
    declare_model(arguments, model_);
    arguments.required("--file", "FILE", file_, "The text; - for standard input");
    arguments.flag("--verbatim", verbatim_, "Keep a byte-order mark, Windows line ends and zero bytes");
    declare_json(arguments, json_);
  }

  void run() override {
    const std::string text = read_text();
    const Tokenizer tokenizer = Tokenizer::load(model_folder(resolve_model(model_, ModelParts::kTokenizer)));
    // Written by hand: a long text has too many ids to hold as Json values.
    std::string output = json_ ? "{\"ids\":[" : "";
    std::string_view separator;
    for (const TokenId id : tokenizer.encode(text)) {
      output.append(separator).append(std::to_string(id));
      separator = json_ ? "," : " ";
    }
    write_output(output + (json_ ? "]}\n" : "\n"));
  }

 private:
  std::string read_text() const {
    const bool piped = file_ == "-";
    const std::string source = piped ? "standard input" : file_;
    std::string bytes = piped ? read_standard_input(kMaxTextFileBytes) : read_file(file_, kMaxTextFileBytes);
    if (!verbatim_) return undo_windows_line_ends(decode_text(std::move(bytes), source));
    if (const size_t at = find_invalid_utf8(bytes); at != std::string::npos) {
      fail("{} is not UTF-8 at offset {}; save it as UTF-8", source, at);
    }
    return bytes;
  }

  std::string model_;
  std::string file_;
  bool verbatim_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_tokenize_command() { return std::make_unique<TokenizeCommand>(); }

}  // namespace zubda::cli
