#include "api/survey_report.h"

#include <cmath>

#include "api/model_files.h"
#include "base/error.h"
#include "base/units.h"
#include "store/gguf/settings.h"

namespace zubda::api {
namespace {

uint64_t floor_bytes(const Footprint& footprint) {
  return static_cast<uint64_t>(std::ceil(footprint.floor_bits / 8));
}

double saving(uint64_t before, uint64_t after) {
  return before == 0 ? 0 : 1 - static_cast<double>(after) / static_cast<double>(before);
}

std::string advice(const Survey& survey) {
  const Footprint& total = survey.total;
  const double packed = saving(total.bytes, total.packed_bytes);
  const double archive = saving(total.bytes, total.archive_bytes);
  if (packed >= 0.15) {
    return fmt::format("`zubda pack` saves {:.0f}% on disk and in memory, and keeps every bit.",
                       100 * packed);
  }
  if (total.bytes < kChunkBytes)
    return "There is little to gain: the model is too small for packing to matter.";
  const auto largest = std::ranges::max_element(survey.types, {},
                                                [](const auto& type) { return type.second.footprint.bytes; });
  if (largest == survey.types.end()) return "There is nothing to gain: the model has no weights.";
  const auto& [type, facts] = *largest;
  const std::string name(dtype_name(type));
  const std::string on_disk =
      archive >= 0.05 ? fmt::format(" `zubda pack --archive` saves {:.0f}% on disk.", 100 * archive) : "";
  if (is_block_type(type) || survey.joins_codes) {
    return fmt::format(
        "{} weights are already quantized. `zubda pack` saves {}, but the model starts sooner.{}",
        is_block_type(type) ? name : "These", packed >= 0.01 ? "little" : "nothing", on_disk);
  }
  const std::string reason =
      2 * facts.bf16_valued_weights > facts.footprint.weights
          ? "these F32 tensors hold only BF16 values, and would shrink if saved as BF16"
      : type == DType::kBF16    ? "these weights use too many exponents"
      : type == DType::kF32     ? "F32 is mostly mantissa, which is noise"
      : type == DType::kF16     ? "F16 spends few bits on exponents"
      : name.starts_with("F8_") ? "FP8 is already quantized"
      : dtype_bits(type) <= 32  ? name + " weights are already quantized"
                                : name + " is kept as it is";
  return fmt::format("There is little to gain in memory: {}.{}", reason,
                     on_disk.empty() ? " An archive saves little too." : on_disk);
}

std::string histogram(DType type, const Exponents& exponents) {
  constexpr double kWidth = 48;
  constexpr double kVisibleShare = 0.0005;
  constexpr const char* kEighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const std::vector<uint64_t>& counts = exponents.counts;
  const auto most = static_cast<double>(std::ranges::max(counts));
  const double all = most / exponents.top_share(1);
  std::string text = fmt::format(
      "{} exponents: {} of {} in use, entropy {:.4f} bits, the three commonest {:.1f}%\n", dtype_name(type),
      exponents.distinct(), counts.size(), exponents.entropy_bits(), 100 * exponents.top_share(3));
  size_t rare = 0;
  double rare_share = 0;
  for (size_t field = counts.size(); field-- > 0;) {
    const double share = static_cast<double>(counts[field]) / all;
    if (share < kVisibleShare) {
      rare += counts[field] != 0 ? 1 : 0;
      rare_share += share;
      continue;
    }
    const auto eighths =
        static_cast<size_t>(std::ceil(8 * kWidth * static_cast<double>(counts[field]) / most));
    std::string bar;
    for (size_t i = 0; i < eighths / 8; ++i) bar += "█";
    const std::string label =
        field == 0 ? "near 0" : fmt::format("2^{}", static_cast<int>(field) - exponents.bias);
    text += fmt::format("  {:>7} {:6.2f}%  {}{}\n", label, 100 * share, bar, kEighths[eighths % 8]);
  }
  return text + (rare == 0 ? ""
                           : fmt::format("  {:>7} {:6.2f}%  in {}\n", "others", 100 * rare_share,
                                         counted(rare, "exponent")));
}

std::string sizes(const Footprint& total, const SurveyOptions& options) {
  std::string text;
  const auto add_row = [&](const char* name, uint64_t bytes, bool on_cards) {
    text += fmt::format("  {:<14}{:>9} {:>17} bytes {:6.2f} bits each", name, format_bytes(bytes),
                        with_commas(bytes), bits_per_weight(bytes, total.weights));
    if (bytes != total.bytes) text += "  " + describe_change(total.bytes, bytes);
    if (on_cards && options.card_bytes) {
      text += fmt::format("  {} of {}", counted(divide_up(bytes, *options.card_bytes), "card"),
                          format_bytes(*options.card_bytes));
    }
    text += "\n";
  };
  add_row("original", total.bytes, true);
  add_row("packed", total.packed_bytes, true);
  add_row("archive", total.archive_bytes, false);
  add_row("entropy floor", floor_bytes(total), false);
  return text + (options.card_bytes
                     ? "  Cards are for the weights alone: the KV cache and activations need more.\n"
                     : "");
}

std::string tensor_table(const Survey& survey) {
  std::string text = fmt::format("{:<8}{:<22}{:>9}{:>8}{:>8}{:>8}  name\n", "type", "shape", "size", "packed",
                                 "archive", "floor");
  for (const auto& [file, info, footprint] : survey.tensors) {
    const auto bits = [weights = footprint.weights](uint64_t bytes) {
      return weights == 0 ? "-" : fmt::format("{:.2f}", bits_per_weight(bytes, weights));
    };
    text += fmt::format("{:<7} {:<21} {:>9}{:>8}{:>8}{:>8}  {}\n", dtype_name(info->dtype),
                        format_shape(info->shape), format_bytes(info->bytes), bits(footprint.packed_bytes),
                        bits(footprint.archive_bytes), bits(floor_bytes(footprint)), printable(info->name));
  }
  return text + "\n";
}

/// A list is described, not spelt out: some hold a whole vocabulary.
Json metadata_value(const gguf::Field& field) {
  if (field.is_array()) return Json::Object{{"items", field.size()}};
  if (field.type() == gguf::ValueType::kString) return field.string();
  if (field.type() == gguf::ValueType::kBool) return field.boolean();
  const double value = field.number();
  if (field.type() == gguf::ValueType::kF32) return gguf::shortest_decimal(value);
  return field.type() != gguf::ValueType::kF64 && std::abs(value) < 0x1p53 ? Json(static_cast<int64_t>(value))
                                                                           : value;
}

std::string metadata_table(const gguf::Header& header) {
  std::string text = "GGUF metadata\n";
  for (const std::string& key : header.keys()) {
    const gguf::Field field = header[key];
    text += fmt::format("  {:<44} {}\n", printable(key),
                        field.is_array()                           ? counted(field.size(), "item")
                        : field.type() == gguf::ValueType::kString ? quote(field.string())
                                                                   : metadata_value(field).dump());
  }
  return text + "\n";
}

Json::Object footprint_json(const Footprint& footprint) {
  return {{"tensors", footprint.tensors},
          {"weights", footprint.weights},
          {"original_bytes", footprint.bytes},
          {"packed_bytes", footprint.packed_bytes},
          {"archive_bytes", footprint.archive_bytes},
          {"original_bits_per_weight", bits_per_weight(footprint.bytes, footprint.weights)},
          {"packed_bits_per_weight", bits_per_weight(footprint.packed_bytes, footprint.weights)},
          {"archive_bits_per_weight", bits_per_weight(footprint.archive_bytes, footprint.weights)},
          {"entropy_floor_bits_per_weight", bits_per_weight(floor_bytes(footprint), footprint.weights)}};
}

void add_exponents(Json::Object& report, const Exponents& exponents) {
  report.insert(report.end(), {{"distinct_exponents", exponents.distinct()},
                               {"exponent_entropy_bits", exponents.entropy_bits()},
                               {"top3_share", exponents.top_share(3)}});
}

}  // namespace

std::string survey_text(const Survey& survey, const SurveyOptions& options) {
  std::string text = survey.metadata != nullptr ? metadata_table(*survey.metadata) : "";
  if (options.list_tensors) text += tensor_table(survey);
  text += fmt::format("{}, {}\n", counted(survey.total.tensors, "tensor"),
                      counted(survey.total.weights, "weight"));
  for (const auto& [type, facts] : survey.types) {
    text += fmt::format(
        "  {:<12}{:>16} {:>26} {:>9}{}\n", dtype_name(type), counted(facts.footprint.tensors, "tensor"),
        counted(facts.footprint.weights, "weight"), format_bytes(facts.footprint.bytes),
        facts.quantized ? fmt::format("  {:.2f} bits each",
                                      bits_per_weight(facts.footprint.bytes, facts.footprint.weights))
        : facts.bf16_valued_weights == 0
            ? ""
            : fmt::format("  ({} in tensors of only BF16 values)", with_commas(facts.bf16_valued_weights)));
  }
  if (const std::optional<DType> type = survey.main_type())
    text += "\n" + histogram(*type, survey.types.at(*type).exponents);
  return text + "\n" + sizes(survey.total, options) + "\n" + advice(survey) + "\n";
}

Json survey_json(const Survey& survey, const SurveyOptions& options) {
  Json::Object report = footprint_json(survey.total);
  const std::optional<DType> main = survey.main_type();
  report.emplace_back("exponent_type", main ? Json(dtype_name(*main)) : Json());
  add_exponents(report, main ? survey.types.at(*main).exponents : Exponents());
  Json::Object types;
  for (const auto& [type, facts] : survey.types) {
    Json::Object entry = footprint_json(facts.footprint);
    if (!facts.exponents.counts.empty()) add_exponents(entry, facts.exponents);
    if (type == DType::kF32) entry.emplace_back("bf16_valued_weights", facts.bf16_valued_weights);
    types.emplace_back(dtype_name(type), std::move(entry));
  }
  report.insert(report.end(), {{"types", std::move(types)}, {"advice", advice(survey)}});
  if (survey.metadata != nullptr) {
    Json::Object fields;
    for (const std::string& key : survey.metadata->keys())
      fields.emplace_back(key, metadata_value((*survey.metadata)[key]));
    report.emplace_back("metadata", std::move(fields));
  }
  if (options.card_bytes) {
    report.insert(report.end(),
                  {{"gpu_memory_bytes", *options.card_bytes},
                   {"original_cards", divide_up(survey.total.bytes, *options.card_bytes)},
                   {"packed_cards", divide_up(survey.total.packed_bytes, *options.card_bytes)}});
  }
  if (options.list_tensors) {
    Json::Array list;
    for (const auto& [file, info, footprint] : survey.tensors) {
      Json::Object entry = footprint_json(footprint);
      entry[0] = {"name", info->name};
      entry.insert(entry.begin() + 1, {{"file", file->record.name},
                                       {"type", dtype_name(info->dtype)},
                                       {"shape", Json::Array(info->shape.begin(), info->shape.end())}});
      list.emplace_back(std::move(entry));
    }
    report.emplace_back("tensor_list", std::move(list));
  }
  return report;
}

}  // namespace zubda::api
