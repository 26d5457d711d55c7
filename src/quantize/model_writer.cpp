#include "quantize/model_writer.h"

#include "base/error.h"
#include "quantize/gguf/output.h"
#include "quantize/model_card.h"
#include "quantize/report.h"
#include "store/output/output_folder.h"

namespace zubda {
namespace {

using Trained = FunctionRef<std::optional<RoundedMatrix>(size_t matrix)>;

class FolderWriter final : public ModelWriter {
 public:
  FolderWriter(const ModelSource& source, const QuantizeOptions& options)
      : source_(source),
        options_(options),
        folder_(options.output.output, source.tensors().source(), options.output.force) {}

  // The index may turn out shorter than other_bytes() allows for.
  uint64_t least_bytes(const Ingredients& from) const override { return from.allocate_within(0).bytes; }

  SizeEstimate estimate(const Ingredients& from, uint64_t bytes) const override {
    const Allocation allocation = from.allocate_within(bytes);
    return {allocation.bytes + from.other_bytes(), allocation.expected_divergence};
  }

  WrittenCandidate write(const Ingredients& from, uint64_t bytes, Trained trained) override {
    const Allocation allocation = from.allocate_within(bytes);
    const Path path = folder_.scratch("candidate");
    return {path, from.write(allocation, path, trained), allocation.weights_by_format(from.inventory)};
  }

  void keep_latest() override { rename_durably(folder_.scratch("candidate"), folder_.scratch("best")); }

  void publish(const QuantizeResult& result) override {
    write_side_files(folder_, source_, result, options_);
    folder_.adopt(folder_.scratch("best"), std::string(kPackedFileName));
    folder_.commit();
  }

 private:
  const ModelSource& source_;
  const QuantizeOptions& options_;
  OutputFolder folder_;
};

class GgufWriter final : public ModelWriter {
 public:
  GgufWriter(const ModelSource& source, const QuantizeOptions& options)
      : source_(source),
        options_(options),
        if_exists_(options.output.force ? IfExists::kKeepUnlessOurs : IfExists::kRefuse),
        best_(std::make_unique<AtomicFile>(options.output.output, if_exists_)),
        card_(options.output.output.string() + ".md") {
    if (options.method == Method::kQat)
      fail_usage(
          "--method qat is only for Zubda's own format; give a folder as the output, or use --method static");
    gguf::refuse_replacing_source(source, options.output.output);
  }

  void prepare(const LayeredModel& model, Inventory& inventory) override {
    output_.emplace(source_, model, inventory, public_name(options_.source_name), licence_of(source_))
        .note_odd_rows();
  }

  uint64_t least_bytes(const Ingredients& from) const override { return estimate(from, 0).bytes; }

  SizeEstimate estimate(const Ingredients& from, uint64_t bytes) const override {
    const gguf::TypeChoice choice = output_.value().choose(from.sensitivities(), bytes);
    return {choice.bytes, choice.expected_divergence};
  }

  WrittenCandidate write(const Ingredients& from, uint64_t bytes, Trained /*trained*/) override {
    const gguf::Output& output = output_.value();
    const gguf::TypeChoice choice = output.choose(from.sensitivities(), bytes);
    latest_.reset();
    latest_ = std::make_unique<AtomicFile>(options_.output.output, if_exists_);
    return {latest_->readable_path(), output.write(choice, from.algebra, from.statistics, latest_->file()),
            output.weights_by_type(choice)};
  }

  void keep_latest() override { best_ = std::move(latest_); }

  void publish(const QuantizeResult& result) override {
    card_.append(model_card(source_, result, options_));
    best_->commit();
    card_.commit();
  }

 private:
  const ModelSource& source_;
  const QuantizeOptions& options_;
  IfExists if_exists_;
  std::unique_ptr<AtomicFile> best_;
  std::unique_ptr<AtomicFile> latest_;
  AtomicFile card_;
  std::optional<gguf::Output> output_;
};

}  // namespace

std::unique_ptr<ModelWriter> ModelWriter::open(const ModelSource& source, const QuantizeOptions& options) {
  if (options.writes_gguf()) return std::make_unique<GgufWriter>(source, options);
  return std::make_unique<FolderWriter>(source, options);
}

}  // namespace zubda
