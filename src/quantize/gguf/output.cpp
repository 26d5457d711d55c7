#include "quantize/gguf/output.h"

#include <numeric>

#include "backend/cpu/instruction_sets.h"
#include "base/error.h"
#include "base/float16.h"
#include "base/interrupt.h"
#include "base/progress.h"
#include "base/units.h"
#include "quantize/gguf/vocabulary.h"
#include "store/gguf/source.h"

namespace zubda::gguf {
namespace {

constexpr std::string_view kFileTypeKey = "general.file_type";

Layout describe(const ModelSource& source, const LayeredModel& model, const Inventory& inventory,
                Metadata& metadata) {
  const Header* header = source.gguf_header();
  if (header == nullptr) {
    const Conventions conventions = describe_architecture(source, model.config(), metadata);
    metadata.set("general.type", "model");
    describe_vocabulary(source, conventions.architecture, model.config().vocabulary, metadata);
    return {model, inventory, conventions};
  }
  for (const std::string& key : header->keys()) {
    if (!key.starts_with("split.") && !key.starts_with("quantize.") && key != "general.alignment")
      metadata.set(key, (*header)[key]);
  }
  return {source.tensors(), inventory};
}

uint64_t padded_bytes(DType type, const TensorInfo& tensor) {
  return round_up(dtype_bytes(type, tensor.elements()), Metadata::kAlignment);
}

/// Tensors that have one type, and what each type would cost.
struct TypeOptions {
  struct Option {
    const RoundedType* type;  ///< Null to leave them as they are.
    uint64_t bytes = 0;
    double divergence = 0;
  };

  std::vector<Option> options;  ///< From the smallest.
  size_t chosen = 0;
};

/// Widens whichever gains most for its bytes, for as long as any fits.
void spend(std::map<size_t, TypeOptions>& units, uint64_t spare) {
  for (;;) {
    std::tuple<double, TypeOptions*, size_t> best = {0, nullptr, 0};
    for (auto& entry : units) {
      TypeOptions& unit = entry.second;
      const TypeOptions::Option& now = unit.options[unit.chosen];
      for (size_t next = unit.chosen + 1;
           next < unit.options.size() && unit.options[next].bytes - now.bytes <= spare; ++next) {
        const double gain = (now.divergence - unit.options[next].divergence + 1e-30) /
                            static_cast<double>(unit.options[next].bytes - now.bytes + 1);
        if (gain > std::get<0>(best)) best = {gain, &unit, next};
      }
    }
    const auto [gain, unit, next] = best;
    if (unit == nullptr) return;
    spare -= unit->options[next].bytes - unit->options[unit->chosen].bytes;
    unit->chosen = next;
  }
}

/// The rows of a matrix that makes another's inputs get those inputs' scales. Heads that share rows have the
/// same.
std::vector<float> gains_of(const InputBasis& basis, std::span<const float> scales) {
  std::vector<float> gains;
  for (size_t column = 0; column < scales.size(); ++column) {
    if (column / basis.head_width % basis.sharing == 0) gains.push_back(scales[column]);
  }
  return gains;
}

void write_row(const File& file, const TensorInfo& tensor, size_t row, std::span<const std::byte> bytes) {
  file.write_at(tensor.offset + row * bytes.size(), bytes);
}

}  // namespace

Output::Output(const ModelSource& source, const LayeredModel& model, Inventory& inventory,
               const std::string& name, const std::string& licence)
    : inventory_(inventory),
      layout_(describe(source, model, inventory, metadata_)),
      folding_(model.config(), layout_, inventory),
      leaders_(layout_.tensors.size()) {
  if (!name.empty() && source.gguf_header() == nullptr) metadata_.set("general.name", name.c_str());
  if (!licence.empty()) metadata_.set("general.license", licence.c_str());
  metadata_.set("general.quantization_version", size_t{2});
  const Header* original = source.gguf_header();
  if (original != nullptr && (*original)[kFileTypeKey].present())
    source_file_type_ = (*original)[kFileTypeKey].integer(0, INT32_MAX);
  metadata_.set(kFileTypeKey, size_t{0});
  std::iota(leaders_.begin(), leaders_.end(), 0);
  for (size_t matrix = 0; matrix < layout_.matrices.size(); ++matrix) {
    const Placement& place = layout_.matrices[matrix];
    leaders_[place.row(inventory.matrices[matrix].source.view.rows - 1).tensor] = place.tensor;
  }
  std::vector<TensorInfo> tensors = layout_.tensors;
  const std::string bytes = metadata_.header_for(tensors);
  header_bytes_ = bytes.size();
  if (source.gguf_header() != nullptr) return;
  const auto read = [&](uint64_t offset, std::span<std::byte> out) {
    std::ranges::fill(out, std::byte{0});
    bytes.copy(reinterpret_cast<char*>(out.data()), out.size(), std::min<uint64_t>(offset, bytes.size()));
  };
  std::vector<Header> headers;
  headers.emplace_back(read, tensors.back().offset + tensors.back().bytes, "the GGUF of " + source.name());
  const auto read_back = source_of_headers(std::move(headers));
  require_same_model(source, model.config(), DecoderConfig::load(*read_back));
  require_same_tokens(source, *read_back);
}

void Output::note_odd_rows() const {
  std::set<size_t> odd;
  for (size_t matrix = 0; matrix < layout_.matrices.size(); ++matrix) {
    const MatrixFacts& facts = inventory_.matrices[matrix];
    if (facts.site && RoundedType::for_columns(facts.source.view.columns).empty())
      odd.insert(layout_.matrices[matrix].tensor);
  }
  if (odd.empty()) return;
  const TensorInfo& first = layout_.tensors[*odd.begin()];
  note(
      "GGUF's types need rows of a multiple of 32 weights, so {} cannot be quantized. The first is {}, with "
      "rows of {}",
      counted(odd.size(), "tensor"), first.name, first.shape.back());
}

TypeChoice Output::choose(std::span<const Sensitivity> sensitivities, uint64_t bytes) const {
  std::map<size_t, TypeOptions> units;
  for (size_t matrix = 0; matrix < layout_.matrices.size(); ++matrix) {
    const MatrixFacts& facts = inventory_.matrices[matrix];
    const size_t tensor = layout_.matrices[matrix].tensor;
    if (!facts.site || layout_.tensors[tensor].name == "position_embd.weight") continue;
    std::vector<const RoundedType*> types = RoundedType::for_columns(facts.source.view.columns);
    if (!is_block_type(layout_.tensors[tensor].dtype)) types.push_back(nullptr);
    std::vector<TypeOptions::Option>& options = units[tensor].options;
    while (options.size() < types.size()) options.push_back({types[options.size()]});
    const Sensitivity& own = sensitivities[matrix];
    const double total = std::accumulate(own.panels.begin(), own.panels.end(), 0.0);
    for (TypeOptions::Option& option : options)
      option.divergence += option.type != nullptr ? own.inputs + total * option.type->relative_error : 0;
  }
  TypeChoice choice = {{}, header_bytes_};
  for (size_t index = 0; index < layout_.tensors.size(); ++index) {
    const TensorInfo& tensor = layout_.tensors[index];
    const auto unit = units.find(leaders_[index]);
    if (unit == units.end()) {
      choice.bytes += padded_bytes(tensor.dtype, tensor);
      continue;
    }
    for (TypeOptions::Option& option : unit->second.options)
      option.bytes += padded_bytes(option.type != nullptr ? option.type->type : tensor.dtype, tensor);
  }
  uint64_t least = choice.bytes;
  for (const auto& entry : units) least += entry.second.options[0].bytes;
  spend(units, bytes - std::min(bytes, least));
  for (const auto& [tensor, unit] : units) {
    const TypeOptions::Option& option = unit.options[unit.chosen];
    if (option.type != nullptr) choice.rounded[tensor] = option.type;
    choice.bytes += option.bytes;
    choice.expected_divergence += option.divergence;
  }
  // A source in blocks is best copied as it is, if there is room for all of it.
  const auto is_as_before = [&](const auto& entry) {
    return entry.second->type == layout_.tensors[entry.first].dtype;
  };
  if (std::ranges::all_of(choice.rounded, is_as_before)) return {{}, choice.bytes};
  return choice;
}

std::vector<TensorInfo> Output::tensors_of(const TypeChoice& choice) const {
  std::vector<TensorInfo> tensors = layout_.tensors;
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (const auto found = choice.rounded.find(leaders_[index]); found != choice.rounded.end())
      tensors[index].dtype = found->second->type;
  }
  return tensors;
}

std::map<std::string, uint64_t> Output::weights_by_type(const TypeChoice& choice) const {
  std::map<std::string, uint64_t> counts;
  for (const TensorInfo& tensor : tensors_of(choice))
    counts[std::string(dtype_name(tensor.dtype))] += tensor.elements();
  return counts;
}

void Output::copy_matrix(size_t matrix, std::span<const float> input_scales, std::span<const float> gains,
                         std::span<const TensorInfo> tensors, ThreadPool& pool, const File& file) const {
  const MatrixView& view = inventory_.matrices[matrix].source.view;
  const Placement& place = layout_.matrices[matrix];
  const DType type = tensors[place.tensor].dtype;
  std::vector<MatrixReader> readers(pool.size());
  pool.run(divide_up(view.rows, kPanelRows), [&](size_t panel, size_t thread) {
    throw_if_interrupted();
    const size_t count = std::min(kPanelRows, view.rows - panel * kPanelRows);
    const float* values = readers[thread].read_floats(view, panel * kPanelRows, count);
    const std::byte* blocks =
        is_block_type(type) ? readers[thread].read_rows(view, panel * kPanelRows, count) : nullptr;
    std::vector<std::byte> bytes(dtype_bytes(type, view.columns));
    for (size_t i = 0; i < count; ++i) {
      const size_t row = panel * kPanelRows + i;
      if (blocks != nullptr) std::copy_n(blocks + i * bytes.size(), bytes.size(), bytes.data());
      for (size_t column = 0; blocks == nullptr && column < view.columns; ++column) {
        const size_t from = place.columns.inner == 1 ? column : place.columns.of(column, true);
        const float value = values[i * view.columns + from] * (gains.empty() ? 1 : gains[row]) /
                            (input_scales.empty() ? 1 : input_scales[column]);
        type == DType::kF32
            ? store(&bytes[4 * column], value)
            : store(&bytes[2 * column], (type == DType::kF16 ? float_to_f16 : float_to_bf16)(value));
      }
      write_row(file, tensors[place.row(row).tensor], place.row(row).index, bytes);
    }
  });
}

uint64_t Output::write(const TypeChoice& choice, const Algebra& algebra, const Statistics* statistics,
                       const File& file) const {
  std::vector<TensorInfo> tensors = tensors_of(choice);
  Metadata metadata = metadata_;
  std::map<DType, uint64_t> counts;
  for (const TensorInfo& tensor : tensors) counts[tensor.dtype] += tensor.elements();
  const DType usual = std::ranges::max_element(counts, {}, &std::pair<const DType, uint64_t>::second)->first;
  size_t file_type = usual == DType::kBF16  ? 32
                     : usual == DType::kF16 ? 1
                     : is_block_type(usual) ? source_file_type_
                                            : 0;
  for (const auto& entry : choice.rounded)
    file_type = entry.second->type == usual ? entry.second->file_type : file_type;
  metadata.set(kFileTypeKey, file_type);
  const std::string header = metadata.header_for(tensors);
  file.write_at(0, std::as_bytes(std::span(header)));
  const uint64_t length = round_up(tensors.back().offset + tensors.back().bytes, Metadata::kAlignment);
  file.resize(length);

  // Scales would round weights that are to be kept, so a site has them only if it is rounded anyway.
  const auto scales_of = [&](std::optional<size_t> site) {
    const auto is_rounded = [&](size_t matrix) {
      return choice.rounded.contains(layout_.matrices[matrix].tensor);
    };
    const bool folds =
        statistics != nullptr && site && std::ranges::any_of(inventory_.sites[*site].matrices, is_rounded);
    return folds ? statistics->input_scales(*site) : std::span<const float>();
  };
  for (auto [tensor, values] : layout_.vectors) {
    if (const auto site = folding_.vectors.find(tensor); site != folding_.vectors.end())
      std::ranges::transform(values, scales_of(site->second), values.begin(), std::multiplies());
    file.write_at(tensors[tensor].offset, std::as_bytes(std::span(values)));
  }
  OriginalReader reader;
  for (const auto& [tensor, source] : layout_.copies) {
    for (uint64_t at = 0; at < source.info->bytes; at += kMaxRunBytes)
      file.write_at(tensors[tensor].offset + at,
                    source.read(reader, at, std::min(kMaxRunBytes, source.info->bytes - at)));
  }
  Progress progress(choice.rounded.empty() ? "Writing weights" : "Rounding weights",
                    inventory_.stored_weight_count, Progress::Unit::kItems);
  std::optional<std::pair<size_t, SiteRounder>> rounder;
  for (size_t matrix = 0; matrix < layout_.matrices.size(); ++matrix) {
    const MatrixFacts& facts = inventory_.matrices[matrix];
    const Placement& place = layout_.matrices[matrix];
    const size_t site = facts.site.value_or(0);
    const auto scales = scales_of(facts.site);
    std::vector<float> gains;
    if (const auto fed = folding_.rows.find(matrix); fed != folding_.rows.end())
      gains = gains_of(inventory_.sites[fed->second].basis, scales_of(fed->second));
    if (const auto type = choice.rounded.find(place.tensor); type == choice.rounded.end()) {
      copy_matrix(matrix, scales, gains, tensors, algebra.pool, file);
    } else {
      const InputBasis& basis = inventory_.sites[site].basis;
      if (rounder && rounder->first != site) rounder.reset();
      if (!rounder)
        rounder.emplace(site, statistics != nullptr
                                  ? SiteRounder(algebra, basis, scales, statistics->feedback(site))
                                  : SiteRounder(algebra, basis));
      BlockRounding format(*type->second, facts.source.view.rows, facts.source.view.columns, gains,
                           [&](size_t row, std::span<const std::byte> bytes) {
                             write_row(file, tensors[place.row(row).tensor], place.row(row).index, bytes);
                           });
      rounder->second.round(facts.source, format);
    }
    progress.advance(facts.source.view.rows * facts.source.view.columns);
  }
  return length;
}

void refuse_replacing_source(const ModelSource& source, const Path& output) {
  for (const OriginalFile& file : source.tensors().files()) {
    if (std::error_code missing; equivalent(file.path, output, missing))
      fail_usage("{} is the model that is being read; choose another name", output.string());
  }
}

uint64_t export_model(const ModelSource& source, const std::string& name, const std::string& licence,
                      const File& file) {
  const DecoderConfig config = DecoderConfig::load(source);
  const ModelTensors& tensors = source.tensors();
  if (tensors.quantized() || config.quantization)
    fail(
        "{} is quantized in a way that GGUF lacks; give the original model, or make one with: zubda quantize "
        "MODEL -o "
        "FILE.gguf",
        source.name());
  Runtime runtime(RuntimeOptions{});
  const Algebra algebra = {*cpu::choose_instruction_set("auto").kernels, runtime.pool};
  const LayeredModel model(tensors, config, WeightForm::kLossless, algebra, 1);
  Inventory inventory(model);
  return Output(source, model, inventory, name, licence).write({}, algebra, nullptr, file);
}

}  // namespace zubda::gguf
