#include "cli/encoders/span_output.h"

#include "base/error.h"
#include "encoders/running/spans.h"
#include "text/tokenizer/unicode.h"

namespace zubda::cli {
namespace {

/// Counts on from the place that it was last asked for.
class CharacterCounter {
 public:
  explicit CharacterCounter(std::string_view text) : text_(text) {}

  size_t before(size_t byte) {
    for (; at_ < byte; ++at_) count_ += tokenization::is_continuation_byte(text_[at_]) ? 0 : 1;
    for (; at_ > byte; --at_) count_ -= tokenization::is_continuation_byte(text_[at_ - 1]) ? 0 : 1;
    return count_;
  }

 private:
  std::string_view text_;
  size_t at_ = 0;
  size_t count_ = 0;
};

void print_example(const encoders::Example& example, size_t number, std::span<const encoders::Span> spans,
                   bool json) {
  const bool asks = example.text_pair.has_value();
  const std::string_view text = asks ? *example.text_pair : example.content;
  CharacterCounter characters(text);
  if (json) write_output(asks ? R"("answers":[)" : R"("entities":[)");
  for (const encoders::Span& span : spans) {
    const std::string_view part = text.substr(span.begin, span.end - span.begin);
    const size_t start = characters.before(span.begin);
    const size_t end = characters.before(span.end);
    Json::Object entry = {{"text", part}, {"score", span.score}, {"start", start}, {"end", end}};
    if (!asks) entry.emplace_back("label", span.label);
    write_output(json ? (&span == spans.data() ? "" : ",") + Json(entry).dump()
                      : fmt::format("{}\t{}{:.4f}\t{}\t{}\t{}\n", number,
                                    asks ? "" : printable(span.label) + "\t", span.score, start, end,
                                    printable(part)));
  }
  if (json) write_output("]");
}

}  // namespace

void print_spans(EncoderJob& job, Metering& metering, const encoders::Model& model,
                 std::span<const encoders::Example> examples, size_t most) {
  constexpr uint64_t kBytesForEachByte = 64;  // A word of one letter takes a span.
  size_t longest = 0;
  for (const encoders::Example& example : examples) longest = std::max(longest, example.content.size());
  job.engine.batch = 1;
  const std::unique_ptr<encoders::Session> session =
      job.load_session({&model}, metering, kBytesForEachByte * (longest + 32 * model.most_tokens()));
  Failures failures;
  Meter::Region request = region_of(metering.meter(), "request");
  if (job.json) write_output(R"({"results":[)");
  for (size_t index = 0; index < examples.size(); ++index) {
    const encoders::Example& example = examples[index];
    std::vector<encoders::Span> spans;
    std::string problem;
    try {
      spans = find_spans(*session, model, example, most);
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      problem = error.what();
    }
    if (job.json) {
      std::string line = index == 0 ? R"({"input":")" : R"(,{"input":")";
      echo(example.content, true, line);
      write_output(line + "\"," + (problem.empty() ? "" : R"("error":)" + Json(printable(problem)).dump()));
    }
    if (!failures.note_if_failed({example, problem, {}})) print_example(example, index + 1, spans, job.json);
    if (job.json) write_output("}");
  }
  request.stop();
  job.finish_results(metering, *session, failures, examples.size());
}

}  // namespace zubda::cli
