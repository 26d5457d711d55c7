#pragma once

#include "quantize/quantize.h"
#include "store/output/output_folder.h"

namespace zubda {

constexpr std::string_view kUnmeasuredNote =
    "Quality is not measured, since the original is never whole here to write a text; --data FILE measures "
    "it.";

/// The chosen candidate's figures, every candidate, and the settings.
Json report_json(const QuantizeResult& result, const QuantizeOptions& options);
std::string report_table(const QuantizeResult& result);
/// "1.05 GB, KL divergence 0.0123, perplexity +1.20%"
std::string summarize(const Candidate& candidate);

void write_side_file(OutputFolder& output, std::string_view name, const std::string& text);
/// All of a quantized folder but its weights: the original's config and tokenizer, and the report.
/// Those of a GGUF file are made from its metadata.
void write_side_files(OutputFolder& output, const ModelSource& original, const QuantizeResult& result,
                      const QuantizeOptions& options);

}  // namespace zubda
