#include "base/error.h"
#include "cli/commands.h"
#include "cli/encoders/input_command.h"
#include "encoders/running/labels.h"

namespace zubda::cli {
namespace {

class ClassifyCommand final : public InputCommand {
 public:
  Help help() const override {
    return {"classify", "Label pictures, texts, or the words of texts",
            "zubda classify microsoft/resnet-50 photos/ --top 3"};
  }

  void declare(Arguments& arguments) override {
    declare_inputs(arguments, "Also write F32 logits, [inputs, labels], as .npy");
    arguments.count("--top", top_, 1, encoders::kMaxChannels, "Labels for each input. Default: 1");
  }

 private:
  size_t output_node(const encoders::Model& model) const override {
    return api::logits_node(model, job_.model);
  }

  bool is_for_reading() const override { return true; }

  std::string line_of(const encoders::Model& model, std::span<const float> output) const override {
    std::string line;
    for (const auto& [label, score] : encoders::likeliest_labels(model.config, output, top_))
      line += fmt::format("{}\t{:.4f}\t", printable(model.config.labels[label]), score);
    return line;
  }

  void describe(const encoders::Model& model, std::span<const float> output,
                Json::Object& entry) const override {
    Json::Array top = encoders::likeliest_labels_json(model.config, output, top_);
    std::ranges::copy(*top[0].get_if<Json::Object>(), std::back_inserter(entry));
    entry.emplace_back("top", std::move(top));
  }

  size_t top_ = 1;
};

}  // namespace

std::unique_ptr<Command> make_classify_command() { return std::make_unique<ClassifyCommand>(); }

}  // namespace zubda::cli
