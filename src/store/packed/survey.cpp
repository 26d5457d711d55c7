#include "store/packed/survey.h"

#include <numeric>

#include "formats/entropy/entropy.h"
#include "store/packed/packer.h"

namespace zubda {
namespace {

/// Within a value's upper 16 bits, or its only 8.
struct ExponentField {
  DType type;
  int shift;
  int bits;
  int bias;
};

constexpr ExponentField kExponentFields[] = {
    {DType::kBF16, 7, 8, 127},      {DType::kF32, 7, 8, 127},    {DType::kF16, 10, 5, 15},
    {DType::kF8E4M3, 3, 4, 7},      {DType::kF8E5M2, 2, 5, 15},  {DType::kF8E4M3Fnuz, 3, 4, 8},
    {DType::kF8E5M2Fnuz, 2, 5, 16}, {DType::kF8E8M0, 0, 8, 127},
};

const ExponentField* exponent_field(DType type) {
  const auto* found = std::ranges::find(kExponentFields, type, &ExponentField::type);
  return found == std::end(kExponentFields) ? nullptr : found;
}

/// How often each upper and each lower half of a value occurs.
template <typename Count>
struct Halves {
  static constexpr size_t kValues = 1 << 16;
  std::vector<Count> upper = std::vector<Count>(kValues);
  std::vector<Count> lower = std::vector<Count>(kValues);
};

void count_values(std::span<const std::byte> bytes, size_t width, Halves<uint32_t>& counts) {
  if (width == 1) {
    for (const std::byte byte : bytes) ++counts.upper[static_cast<uint8_t>(byte)];
    return;
  }
  for (size_t at = width - 2; at < bytes.size(); at += width) ++counts.upper[load<uint16_t>(&bytes[at])];
  for (size_t at = 0; width == 4 && at < bytes.size(); at += width)
    ++counts.lower[load<uint16_t>(&bytes[at])];
}

void move_counts(std::vector<uint32_t>& from, std::vector<uint64_t>& to) {
  for (size_t value = 0; value < from.size(); ++value) to[value] += std::exchange(from[value], 0);
}

/// Takes a whole tensor's counts, and clears them.
void close_tensor(Halves<uint64_t>& counts, const ExponentField& field, TensorSurvey& tensor,
                  TypeSurvey& type) {
  const bool two_halves = field.type == DType::kF32;
  const uint64_t values = tensor.info->elements();
  tensor.footprint.floor_bits =
      static_cast<double>(values) * (entropy_of(counts.upper) + (two_halves ? entropy_of(counts.lower) : 0));
  if (counts.lower[0] == values) type.bf16_valued_weights += values;
  std::vector<uint64_t>& exponents = type.exponents.counts;
  exponents.resize(size_t{1} << field.bits);
  type.exponents.bias = field.bias;
  for (size_t value = 0; value < counts.upper.size(); ++value) {
    exponents[value >> field.shift & (exponents.size() - 1)] += std::exchange(counts.upper[value], 0);
  }
  if (two_halves) std::ranges::fill(counts.lower, 0);
}

}  // namespace

void Footprint::add(const Footprint& other) {
  tensors += other.tensors;
  weights += other.weights;
  bytes += other.bytes;
  packed_bytes += other.packed_bytes;
  archive_bytes += other.archive_bytes;
  floor_bits += other.floor_bits;
}

size_t Exponents::distinct() const { return counts.size() - std::ranges::count(counts, 0); }

double Exponents::entropy_bits() const { return entropy_of(counts); }

double Exponents::top_share(size_t count) const {
  std::vector<uint64_t> sorted = counts;
  std::ranges::sort(sorted, std::greater());
  const double all = std::accumulate(sorted.begin(), sorted.end(), 0.0);
  sorted.resize(count);
  return all == 0 ? 0 : std::accumulate(sorted.begin(), sorted.end(), 0.0) / all;
}

std::optional<DType> Survey::main_type() const {
  std::optional<DType> main;
  for (const auto& [type, survey] : types) {
    if ((survey.quantized || !survey.exponents.counts.empty()) &&
        (!main || survey.footprint.weights > types.at(*main).footprint.weights))
      main = type;
  }
  return main && types.at(*main).exponents.counts.empty() ? std::nullopt : main;
}

Survey Survey::take(const OriginalFiles& source, size_t threads) {
  Survey survey;
  const WeightCensus census(source);
  std::vector<size_t> first_tensors;  // By file.
  uint64_t file_bytes = 0;
  for (const OriginalFile& file : source.files()) {
    if (survey.metadata == nullptr) survey.metadata = file.gguf;
    first_tensors.push_back(survey.tensors.size());
    if (file.record.role == FileRole::kTensors) file_bytes += file.record.bytes;
    for (const TensorInfo& info : file.tensors) {
      survey.tensors.push_back(
          {&file,
           &info,
           {1, census.weights_in(info), info.bytes, 0, 0, 8.0 * static_cast<double>(info.bytes)}});
    }
  }
  const auto tensor_of = [&](const Chunk& chunk) {
    return chunk.tensor == Chunk::kNone ? nullptr : &survey.tensors[first_tensors[chunk.file] + chunk.tensor];
  };

  ThreadPool pool(stream_threads(threads));
  /// Returns the length that the packed file would have.
  const auto measure = [&](Packer& packer, const char* label, uint64_t Footprint::*size,
                           Packer::OnOriginal on_original) {
    packer.run(pool, label, on_original, [](uint64_t, std::span<const std::byte>) {});
    for (size_t number = 0; number < packer.chunks().size(); ++number) {
      if (TensorSurvey* tensor = tensor_of(packer.chunks()[number]))
        tensor->footprint.*size += packer.index().places[number].bytes;
    }
    for (FileRecord& file : packer.index().files)
      file.sha256 = Digest::sha256().hex();  // Only its length counts.
    return packer.index().data_end + packer.index().tail().size();
  };

  Packer panels(source, census, PackedForm::kPanels, /*sizes_only=*/true);
  survey.joins_codes =
      std::ranges::any_of(panels.index().layouts, [](const auto& layout) { return bool(layout.joined); });
  std::vector<Halves<uint32_t>> chunk_counts(pool.size());
  Halves<uint64_t> tensor_counts;
  TypeSurvey of_scales;
  const auto count_chunk = [&](ChunkStream& stream, size_t number, std::span<const std::byte> bytes,
                               size_t thread) {
    const Chunk& chunk = panels.chunks()[number];
    TensorSurvey* tensor = tensor_of(chunk);
    const ExponentField* field = tensor == nullptr ? nullptr : exponent_field(tensor->info->dtype);
    if (field != nullptr) count_values(bytes, dtype_bits(field->type) / 8, chunk_counts[thread]);
    stream.in_turn(0, number, [&] {
      if (field == nullptr) return;
      move_counts(chunk_counts[thread].upper, tensor_counts.upper);
      if (field->type == DType::kF32) move_counts(chunk_counts[thread].lower, tensor_counts.lower);
      if (chunk.offset + chunk.bytes == tensor->info->offset + tensor->info->bytes) {
        close_tensor(tensor_counts, *field, *tensor,
                     tensor->footprint.weights == 0 ? of_scales : survey.types[field->type]);
      }
    });
  };
  const uint64_t packed_bytes =
      measure(panels, "Measuring the packed form", &Footprint::packed_bytes, count_chunk);
  Packer archive(source, census, PackedForm::kArchive);
  const uint64_t archive_bytes = measure(archive, "Measuring the archive", &Footprint::archive_bytes,
                                         [](ChunkStream&, size_t, std::span<const std::byte>, size_t) {});

  for (const TensorSurvey& tensor : survey.tensors) {
    const std::optional<DType> codes = census.code_type_of(*tensor.info);
    TypeSurvey& type = survey.types[codes.value_or(tensor.info->dtype)];
    type.quantized = type.quantized || codes || is_block_type(tensor.info->dtype);
    type.footprint.add(tensor.footprint);
    survey.total.add(tensor.footprint);
  }
  survey.total.bytes = file_bytes;
  survey.total.packed_bytes = packed_bytes;
  survey.total.archive_bytes = archive_bytes;
  return survey;
}

}  // namespace zubda
