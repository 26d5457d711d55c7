#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/encoders/input_command.h"

namespace zubda::cli {
namespace {

class EmbedCommand final : public InputCommand {
 public:
  Help help() const override {
    return {"embed", "Turn texts or pictures into vectors",
            "zubda embed sentence-transformers/all-MiniLM-L6-v2 sentences.txt -o vectors.npy"};
  }

  void declare(Arguments& arguments) override {
    declare_inputs(arguments, "Write F32 vectors, [inputs, width], as .npy, instead of printing them");
  }

 private:
  size_t output_node(const encoders::Model& model) const override { return model.graph.features; }
  bool is_for_reading() const override { return false; }

  std::string line_of(const encoders::Model& /*model*/, std::span<const float> output) const override {
    return fmt::format("{}", fmt::join(output, " "));
  }

  void describe(const encoders::Model& /*model*/, std::span<const float> output,
                Json::Object& entry) const override {
    entry.emplace_back("embedding", Json::Array(output.begin(), output.end()));
  }
};

}  // namespace

std::unique_ptr<Command> make_embed_command() { return std::make_unique<EmbedCommand>(); }

}  // namespace zubda::cli
