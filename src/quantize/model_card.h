#pragma once

#include "quantize/quantize.h"

namespace zubda {

/// A hub name as it is, and of a path only its last part, since the rest is of one machine.
std::string public_name(const std::string& given);
/// For a hub model that has been located: downloads the file that licence_of() reads.
void fetch_licence(const std::string& given);
/// From the metadata, or from the front matter of README.md. Empty if neither says.
std::string licence_of(const ModelSource& source);
/// Markdown, with the front matter that the hub reads.
std::string model_card(const ModelSource& source, const QuantizeResult& result,
                       const QuantizeOptions& options);

}  // namespace zubda
