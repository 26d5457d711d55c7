#include "base/error.h"
#include "cli/commands.h"
#include "cli/encoders/inputs.h"
#include "encoders/running/labels.h"

namespace zubda::cli {
namespace {

class RerankCommand final : public Command {
 public:
  Help help() const override {
    return {"rerank", "Sort passages by how well they answer a query",
            R"(zubda rerank cross-encoder/ms-marco-MiniLM-L6-v2 "When is the ferry?" passages.txt --top 3)"};
  }

  void declare(Arguments& arguments) override {
    declare_model(arguments, job_.model);
    arguments.required("QUERY", "", query_, "What is asked");
    inputs_.declare(arguments, "Passages, or folders or files of them");
    arguments.count("--top", top_, 1, UINT32_MAX, "How many to print. Default: all");
    job_.declare(arguments);
    metering_.declare(arguments);
  }

  void run() override {
    api::require_utf8("QUERY", query_);
    metering_.options().counts_gpus = false;
    const Metering::Scope metered = metering_.start();
    const encoders::Model model = job_.open();
    require_reranker(model, job_.model);
    const std::vector<encoders::Example> passages = inputs_.read(*this, job_, model);
    const std::unique_ptr<encoders::Session> session =
        job_.load_session({&model}, metering_, 32 * passages.size());

    Failures failures;
    std::vector<std::pair<double, size_t>> ranked;
    const size_t node = model.graph.nodes.size() - 1;
    Meter::Region request = region_of(metering_.meter(), "request");
    for (size_t first = 0; first < passages.size();) {
      const std::vector<encoders::Example> pairs = with_query(
          std::span(passages).subspan(first, std::min(session->runner().batch(), passages.size() - first)));
      session->run(pairs, {&node, 1}, [&](const encoders::Session::Result& result) {
        if (!failures.note_if_failed(result))
          ranked.emplace_back(encoders::relevance_of(result.outputs[0]), first);
        ++first;
      });
    }
    request.stop();
    std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.first; });
    ranked.resize(std::min(ranked.size(), top_));
    if (job_.json) write_output(R"({"results":[)");
    for (const auto& entry : ranked) {
      const auto [relevance, index] = entry;
      const double score = encoders::relevance_score(relevance);
      std::string line = job_.json
                             ? fmt::format(R"({}{{"index":{},"relevance_score":{},"logit":{},"input":")",
                                           &entry == ranked.data() ? "" : ",", index, score, relevance)
                             : fmt::format("{:.4f}\t{}\t", score, index + 1);
      echo(passages[index].content, job_.json, line);
      write_output(line + (job_.json ? "\"}" : "\n"));
    }
    job_.finish_results(metering_, *session, failures, passages.size());
  }

 private:
  std::vector<encoders::Example> with_query(std::span<const encoders::Example> passages) const {
    std::vector<encoders::Example> pairs;
    for (const encoders::Example& passage : passages) {
      pairs.push_back({.name = passage.name,
                       .content = query_,
                       .problem = passage.problem,
                       .text_pair = passage.content});
      if (passage.text_pair) pairs.back().problem = "it is a pair already; score pairs with zubda classify";
    }
    return pairs;
  }

  EncoderJob job_;
  std::string query_;
  Inputs inputs_;
  size_t top_ = SIZE_MAX;
  Metering metering_;
};

}  // namespace

std::unique_ptr<Command> make_rerank_command() { return std::make_unique<RerankCommand>(); }

}  // namespace zubda::cli
