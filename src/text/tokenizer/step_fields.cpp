#include "text/tokenizer/step_fields.h"

#include "base/error.h"
#include "base/utf8.h"
#include "text/tokenizer/bounds.h"

namespace zubda::tokenization {

std::vector<JsonField> flatten_steps(const JsonField& stage, std::string_view list_key) {
  if (!stage.present()) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  std::vector<JsonField> steps;
  for (const JsonField& item : stage[list_key].items()) {
    item.object();
    for (JsonField& step : flatten_steps(item, list_key)) steps.push_back(std::move(step));
    if (steps.size() > kMaxSteps) stage.refuse(fmt::format("has more than {} steps", kMaxSteps));
  }
  return steps;
}

void refuse_unsupported(const JsonField& field, std::string_view supported) {
  field.refuse(
      fmt::format("is {}, which is not supported (supported: {})", quote(field.string()), supported));
}

const std::string& read_character(const JsonField& field) {
  const std::string& text = field.string();
  if (text.empty() || decode_utf8(text).length != text.size()) {
    field.refuse(fmt::format("must be one character, not {}", quote(text)));
  }
  return text;
}

std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  if (text.size() % 4 != 0) return "";
  for (int padding = 0; padding < 2 && text.ends_with('='); ++padding) text.remove_suffix(1);
  std::string bytes;
  uint32_t bits = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t digit = kDigits.find(text[at]);
    if (digit == std::string_view::npos) return "";
    bits = bits << 6 | digit;
    if (at % 4 != 0) bytes += static_cast<char>(bits >> (6 - 2 * (at % 4)));
  }
  return bytes;
}

Metaspace::Metaspace(const JsonField& step) : replacement(read_character(step["replacement"])) {
  const JsonField scheme = step["prepend_scheme"];
  const std::string name = scheme.string_or("always");
  if (name == "first") {
    prepend = Prepend::kFirst;
  } else if (name == "never") {
    prepend = Prepend::kNever;
  } else if (name != "always") {
    refuse_unsupported(scheme, "always, first, never");
  }
  if (!step["add_prefix_space"].boolean_or(true)) {  // The older spelling of "never".
    if (scheme.present() && prepend != Prepend::kNever) scheme.refuse("contradicts add_prefix_space");
    prepend = Prepend::kNever;
  }
}

}  // namespace zubda::tokenization
