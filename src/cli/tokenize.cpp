#include <utility>

#include "api/input_room.h"
#include "base/error.h"
#include "base/terminal.h"
#include "base/text_file.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"
#include "store/resolve_model.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda::cli {
namespace {

constexpr size_t kIdsTextBytes = 1 << 16;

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
    arguments.size("--ram", ram_,
                   "The most memory for the whole process. Default: nearly all that is available");
    declare_json(arguments, json_);
  }

  void run() override {
    std::error_code unknown;
    const uint64_t file_bytes = file_ == "-" ? 0 : std::filesystem::file_size(file_, unknown);
    // A fault in the text shows before a download, unless the budget must first be shared with the tokenizer.
    const MemoryBudget ram = MemoryBudget::of_ram(ram_);
    const bool later = ram_ && !unknown;
    std::string text = later ? "" : read_text(ram);
    const Tokenizer tokenizer = Tokenizer::load(*open_source(resolve_model(model_, ModelParts::kTokenizer)));
    if (later) {
      if (file_bytes <= kMaxTextFileBytes)
        api::require_room(ram, kTokenizingBytesPerByte * file_bytes, source());
      text = read_text(ram);
    }
    api::require_room(ram, api::tokenizing_bytes(text) - text.size(), source());
    // Written by hand: a long text has too many ids to hold as Json values.
    std::string output = json_ ? "{\"ids\":[" : "";
    std::string_view separator;
    for (const TokenId id : tokenizer.encode(text)) {
      output.append(separator).append(std::to_string(id));
      separator = json_ ? "," : " ";
      if (output.size() >= kIdsTextBytes) write_output(std::exchange(output, {}));
    }
    write_output(output + (json_ ? "]}\n" : "\n"));
  }

 private:
  std::string source() const { return file_ == "-" ? "standard input" : file_; }

  std::string read_text(const MemoryBudget& ram) const {
    std::string bytes = api::read_within(ram, kMaxTextFileBytes, [&](size_t limit) {
      return file_ == "-" ? read_standard_input(limit) : read_file(file_, limit);
    });
    if (!verbatim_) return undo_windows_line_ends(decode_text(std::move(bytes), source()));
    if (const size_t at = find_invalid_utf8(bytes); at != std::string::npos) {
      fail("{} is not UTF-8 at offset {}; save it as UTF-8", source(), at);
    }
    return bytes;
  }

  std::string model_;
  std::string file_;
  std::optional<uint64_t> ram_;
  bool verbatim_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_tokenize_command() { return std::make_unique<TokenizeCommand>(); }

}  // namespace zubda::cli
