#include "quantize/report.h"

#include "base/error.h"
#include "base/units.h"
#include "quantize/model_card.h"
#include "store/gguf/text_files.h"
#include "store/support_files.h"
#include "zubda/version.h"

namespace zubda {
namespace {

double bits_each(const Candidate& candidate, const QuantizeResult& result) {
  return 8 * static_cast<double>(candidate.bytes) / static_cast<double>(result.weights);
}

Json::Object candidate_json(const Candidate& candidate, const QuantizeResult& result) {
  const Quality& quality = candidate.quality;
  Json::Object entry = {{"method", kMethodNames.of(candidate.method)},
                        {"meets_budget", candidate.meets_budget},
                        {"weight_bytes", candidate.bytes},
                        {"bits_per_weight", bits_each(candidate, result)},
                        {"weights_by_format", Json::Object(candidate.weights_by_format.begin(),
                                                           candidate.weights_by_format.end())},
                        {"decode_tokens_per_s", or_null(candidate.decode_tokens_per_s)},
                        {"scored_tokens", quality.loss.count()}};
  Json::Object figures = {{"perplexity", quality.perplexity()},
                          {"perplexity_error", quality.perplexity() * quality.loss.error()}};
  quality.describe(figures);
  for (const auto& [key, value] : figures) entry.emplace_back(key, candidate.is_measured() ? value : Json());
  return entry;
}

}  // namespace

Json report_json(const QuantizeResult& result, const QuantizeOptions& options) {
  Json::Object report = candidate_json(result.candidates[result.chosen], result);
  Json::Array candidates;
  for (const Candidate& candidate : result.candidates)
    candidates.emplace_back(candidate_json(candidate, result));
  report.emplace_back("candidates", std::move(candidates));
  report.emplace_back(
      "settings",
      Json::Object{{"max_size_bytes", or_null(result.max_bytes)},
                   {"fit_bytes", or_null(options.fit_bytes)},
                   {"context", or_null(options.context)},
                   {"max_kld", or_null(options.max_divergence)},
                   {"max_drop_share", or_null(options.max_drop)},
                   {"method", options.method ? Json(kMethodNames.of(*options.method)) : Json()},
                   {"data", options.data ? Json(printable(options.data->filename().string())) : Json()},
                   {"calibration_tokens", result.calibration_tokens},
                   {"training_tokens", options.training_tokens},
                   {"epochs", options.epochs},
                   {"model_fingerprint", result.model_fingerprint},
                   {"text_fingerprint", result.text_fingerprint},
                   {"zubda_version", std::string(version())}});
  return report;
}

std::string report_table(const QuantizeResult& result) {
  constexpr std::string_view kRow = "{:<2}{:<8}{:>9}{:>7}{:>10}{:>22}{:>17} {:>11} {:>18}  {}\n";
  std::string text = fmt::format(kRow, "", "method", "size", "bits", "tokens/s", "KL divergence",
                                 "same top token", "perplexity", "its rise", "budget");
  for (const Candidate& candidate : result.candidates) {
    const Quality& quality = candidate.quality;
    const auto figure = [&](const std::string& shown) { return candidate.is_measured() ? shown : "-"; };
    text += fmt::format(
        kRow, &candidate == &result.candidates[result.chosen] ? "*" : "", kMethodNames.of(candidate.method),
        format_bytes(candidate.bytes), fmt::format("{:.2f}", bits_each(candidate, result)),
        candidate.decode_tokens_per_s ? fmt::format("{:.1f}", *candidate.decode_tokens_per_s) : "-",
        figure(fmt::format("{:.5f} +/- {:.5f}", quality.divergence.mean(), quality.divergence.error())),
        figure(fmt::format("{:.1f}% +/- {:.1f}", 100 * quality.agreement.mean(),
                           100 * quality.agreement.error())),
        figure(fmt::format("{:.3f}", quality.perplexity())),
        figure(fmt::format("{:+.2f}% +/- {:.2f}", 100 * quality.drop(), 100 * quality.drop_error())),
        candidate.meets_budget ? "met" : "missed");
  }
  if (!result.candidates[0].is_measured()) return text + std::string(kUnmeasuredNote) + "\n";
  return text + fmt::format("Measured on {} that calibration did not see, with standard errors.\n",
                            counted(result.candidates[0].quality.loss.count(), "token"));
}

std::string summarize(const Candidate& candidate) {
  const std::string size =
      fmt::format("{} ({} bytes)", format_bytes(candidate.bytes), with_commas(candidate.bytes));
  if (!candidate.is_measured()) return size + ", quality not measured";
  return fmt::format("{}, KL divergence {:.5f}, perplexity {:+.2f}%", size,
                     candidate.quality.divergence.mean(), 100 * candidate.quality.drop());
}

namespace {}  // namespace

void write_side_file(OutputFolder& output, std::string_view name, const std::string& text) {
  const File file = output.create(std::string(name));
  file.write_at(0, std::as_bytes(std::span(text)));
  file.sync();
}

void write_side_files(OutputFolder& output, const ModelSource& original, const QuantizeResult& result,
                      const QuantizeOptions& options) {
  if (const gguf::Header* header = original.gguf_header()) {
    std::vector<std::string> names = gguf::text_file_names(*header);
    names.insert(names.end(), {"config.json", "generation_config.json"});
    for (const std::string& name : names) write_side_file(output, name, original.read(name));
  } else {
    // The source's own quantization is gone.
    Json::Object config = original.config().object();
    const bool is_changed = std::erase_if(config, [](const Json::Member& member) {
                              return member.first == "quantization_config";
                            }) != 0;
    for (const std::string& name : choose_support_files(list_model_folder(original.home()))) {
      if (name == "config.json" && is_changed) {
        write_side_file(output, name, Json(config).dump(2) + "\n");
      } else if (name != "hf_quant_config.json") {
        output.copy(original.home() / name, name);
      }
    }
  }
  write_side_file(output, kQuantizationReportName, report_json(result, options).dump(2) + "\n");
  write_side_file(output, "MODEL_CARD.md", model_card(original, result, options));
}

}  // namespace zubda
