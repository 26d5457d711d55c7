#include "quantize/model_card.h"

#include "base/units.h"
#include "quantize/report.h"
#include "store/gguf/header.h"
#include "store/hub/snapshot.h"
#include "zubda/version.h"

namespace zubda {
namespace {

bool is_on_hub(const std::string& given) {
  std::error_code ignored;
  return !exists(std::filesystem::symlink_status(given, ignored)) && hub::ModelName::parse(given);
}

/// Markdown shows it as it is.
std::string as_code(std::string_view text) {
  std::string shown = printable(text);
  std::ranges::replace(shown, '`', '\'');
  return '`' + shown + '`';
}

}  // namespace

std::string public_name(const std::string& given) {
  if (is_on_hub(given)) return given;
  const Path whole = std::filesystem::absolute(given).lexically_normal();
  return printable((whole.has_filename() ? whole : whole.parent_path()).filename().string());
}

void fetch_licence(const std::string& given) {
  if (is_on_hub(given)) hub::obtain_card(hub::ModelName::parse(given).value());
}

std::string licence_of(const ModelSource& source) {
  if (const gguf::Header* header = source.gguf_header()) {
    const gguf::Field field = (*header)["general.license"];
    return field.present() && !field.is_array() ? printable(field.string()) : "";
  }
  if (!source.has(hub::kModelCard)) return "";
  // Only the front matter counts, so the rest may be in any encoding.
  const std::string text = source.read(hub::kModelCard);
  constexpr std::string_view kKey = "license:";
  std::string licence;
  bool is_in_value = false;
  for (size_t rules = 0; const std::string_view line : split(text, '\n')) {
    rules += trim(line).ends_with("---") ? 1 : 0;
    if (rules != 1) break;
    is_in_value = line.starts_with(kKey) || (is_in_value && trim(line).starts_with("- "));
    if (is_in_value)
      licence += (licence.empty() ? "" : ", ") +
                 printable(trim(line.starts_with(kKey) ? line.substr(kKey.size()) : trim(line).substr(2)));
  }
  std::erase_if(licence,
                [](char letter) { return std::string_view("\"'[]").find(letter) != std::string_view::npos; });
  return licence;
}

std::string model_card(const ModelSource& source, const QuantizeResult& result,
                       const QuantizeOptions& options) {
  const std::string name = public_name(options.source_name);
  const std::string licence = licence_of(source);
  std::string card = "---\n";
  if (is_on_hub(options.source_name))
    card += fmt::format("base_model: {}\n", Json(name.substr(0, name.find_first_of(":@"))).dump());
  if (!licence.empty()) card += fmt::format("license: {}\n", Json(licence).dump());
  card += fmt::format(
      "base_model_relation: quantized\n---\n\n# {0}, quantized\n\nZubda {1} made this model from {0}. {2} "
      "{3}\n\n",
      as_code(name), version(),
      licence.empty() ? "The source's licence applies. Zubda did not find its name, so look at the source."
                      : fmt::format("The source's licence applies, which is {}.", as_code(licence)),
      options.writes_gguf() ? "It is a standard GGUF file, for llama.cpp, Ollama and Zubda."
                            : "Only Zubda runs it.");
  card += "## Quality\n\nThe star marks this model.\n\n```\n" + report_table(result) +
          "```\n\n## Weights\n\n| Type | Weights |\n|---|---|\n";
  for (const auto& [type, count] : result.candidates[result.chosen].weights_by_format)
    card += fmt::format("| {} | {} |\n", type, with_commas(count));
  card += "\n## Settings\n\n";
  const Json report = report_json(result, options);
  for (const auto& [key, value] : JsonField(report, "")["settings"].object()) {
    if (!value.is_null()) card += fmt::format("- {}: {}\n", as_code(key), as_code(value.dump()));
  }
  return card;
}

}  // namespace zubda
