#include "store/scaled/scaled_reader.h"

#include "base/checksum.h"

namespace zubda {
namespace {

/// A strip's lines are read together up to this length, if less than kSkippedBytes lie between them.
constexpr size_t kStripReadBytes = 256 << 10;
constexpr size_t kSkippedBytes = 4096;

}  // namespace

ScaledReader::ScaledReader(const ScaledTensor& tensor, OriginalReader& reader, size_t first, size_t count,
                           std::span<const std::byte> codes)
    : tensor_(tensor),
      reader_(reader),
      first_(first),
      count_(count),
      scale_bytes_(dtype_bytes(tensor.form.scale_type, tensor.form.groups())),
      codes_(codes) {
  const size_t rows = scale_row(first + count - 1) + 1 - scale_row(first);
  scales_.resize(rows * scale_bytes_);
  zero_points_.assign(rows * tensor.form.groups(), 1 << (code_bits(tensor.form.code) - 1));
  tensor.packing == CodePacking::kByRow ? read_by_row() : read_by_column();
  if (tensor.codes.is_joined()) {
    codes_ = reader.read(*tensor.codes.file, tensor.codes.info->offset + first * tensor.code_bytes(),
                         count * tensor.code_bytes(), /*codes_by_row=*/true);
  } else if (tensor.packing != CodePacking::kByRow) {
    read_code_strip();
  }
}

size_t ScaledReader::scratch_bytes(const ScaledTensor& tensor, size_t count) {
  const ScaledForm& form = tensor.form;
  const size_t rows = count + 16;
  const size_t codes = tensor.codes.is_joined() ? 2 * count * tensor.code_bytes() + 64 * tensor.stored_columns
                       : tensor.packing == CodePacking::kByRow
                           ? 2 * kPanelRows * tensor.code_bytes()
                           : rows * (form.columns + 8) * code_bits(form.code) / 8 + 2 * kStripReadBytes;
  // A chunk of a packed file: as stored, as planes and decoded.
  const size_t decoding = tensor.codes.file->packed != nullptr ? 4 * kMaxRunBytes : 0;
  // A scale as read, as kept and in the reader's growth, and a zero point; the joiner's lists.
  return codes + decoding + 16 * rows * form.groups() + 64 * form.columns;
}

size_t ScaledReader::scale_row(size_t row) const {
  return row / tensor_.rows * divide_up(tensor_.rows, tensor_.tile_rows) +
         row % tensor_.rows / tensor_.tile_rows;
}

void ScaledReader::read_by_row() {
  std::ranges::copy(tensor_.scales.read(reader_, scale_row(first_) * scale_bytes_, scales_.size()),
                    scales_.begin());
  if (!tensor_.zero_points) return;
  const ModelTensor& stored = *tensor_.zero_points;
  const size_t groups = tensor_.form.groups();
  if (stored.info->dtype == DType::kI8) {
    const auto values = stored.read(reader_, scale_row(first_) * groups, zero_points_.size());
    for (size_t i = 0; i < values.size(); ++i) zero_points_[i] += static_cast<uint8_t>(values[i]);
    if (tensor_.form.code == Code::kUint4 && std::ranges::max(zero_points_) > 15)
      tensor_.refuse_values("a zero point that does not fit in 4 bits");
    return;
  }
  const size_t bits = code_bits(tensor_.form.code);
  const size_t per_word = 32 / bits;
  const size_t first = first_ % tensor_.rows;
  const size_t line = first_ / tensor_.rows * divide_up(tensor_.rows, per_word) + first / per_word;
  const auto words =
      stored.read(reader_, 4 * line * groups, 4 * divide_up(first % per_word + count_, per_word) * groups);
  for (size_t row = 0, place = first % per_word; row < count_; ++row, ++place) {
    for (size_t group = 0; group < groups; ++group)
      zero_points_[row * groups + group] =
          load<uint32_t>(&words[4 * (place / per_word * groups + group)]) >> place % per_word * bits &
          ((1 << bits) - 1);
  }
}

void ScaledReader::read_strip(const ModelTensor& tensor, size_t lines, size_t from, size_t bytes, void* out) {
  const size_t step = tensor.info->bytes / lines;
  const size_t together = step - bytes < kSkippedBytes ? std::max<size_t>(kStripReadBytes / step, 1) : 1;
  for (size_t line = 0; line < lines; line += together) {
    const size_t count = std::min(together, lines - line);
    const auto read = tensor.read(reader_, line * step + from, (count - 1) * step + bytes);
    for (size_t i = 0; i < count; ++i)
      std::memcpy(static_cast<std::byte*>(out) + (line + i) * bytes, &read[i * step], bytes);
  }
}

void ScaledReader::read_by_column() {
  const ScaledForm& form = tensor_.form;
  const bool awq = tensor_.packing == CodePacking::kAwq;
  const size_t groups = form.groups();
  const size_t width = scale_bytes_ / groups;
  std::vector<std::byte> scales(scales_.size());
  read_strip(tensor_.scales, groups, first_ * width, count_ * width, scales.data());

  const size_t bits = code_bits(form.code);
  const size_t per_word = 32 / bits;
  const size_t first_word = first_ / per_word;
  const size_t words = divide_up(first_ + count_, per_word) - first_word;
  words_.resize(groups * words);
  read_strip(*tensor_.zero_points, groups, 4 * first_word, 4 * words, words_.data());
  for (size_t row = 0, place = first_ % per_word; row < count_; ++row, ++place) {
    const size_t shift = (awq ? awq_nibble(place) : place % per_word) * bits;
    const uint32_t* word = &words_[place / per_word];
    for (size_t group = 0; group < groups; ++group) {
      std::memcpy(&scales_[row * scale_bytes_ + group * width], &scales[(group * count_ + row) * width],
                  width);
      zero_points_[row * groups + group] =
          ((word[group * words] >> shift) + tensor_.zero_point_offset) & ((1 << bits) - 1);
    }
  }
}

void ScaledReader::read_code_strip() {
  const ScaledForm& form = tensor_.form;
  const bool awq = tensor_.packing == CodePacking::kAwq;
  const size_t per_word = 32 / code_bits(form.code);
  const size_t first_word = first_ / per_word;
  const size_t words = divide_up(first_ + count_, per_word) - first_word;
  const size_t lines = divide_up(form.columns, per_word);
  strip_first_ = awq ? first_word * per_word : first_;
  strip_rows_ = awq ? words * per_word : count_;
  strip_.resize(lines * strip_rows_);
  if (awq) {
    read_strip(tensor_.codes, form.columns, 4 * first_word, 4 * words, strip_.data());
    for (size_t line = 0; line < lines; ++line)
      awq_to_gptq({&strip_[line * strip_rows_], strip_rows_}, words_);
  } else {
    read_strip(tensor_.codes, lines, 4 * first_, 4 * count_, strip_.data());
  }
  words_.resize(lines);
}

ScaledRow ScaledReader::row(size_t index) {
  const size_t scales = scale_row(first_ + index) - scale_row(first_);
  ScaledRow found = {nullptr, &scales_[scales * scale_bytes_], &zero_points_[scales * tensor_.form.groups()]};
  if (!strip_.empty()) {
    const uint32_t* word = &strip_[first_ + index - strip_first_];
    for (size_t line = 0; line < words_.size(); ++line) words_[line] = word[line * strip_rows_];
    found.codes = reinterpret_cast<const std::byte*>(words_.data());
    return found;
  }
  const size_t bytes = tensor_.code_bytes();
  if (index < codes_first_ || (index - codes_first_) * bytes >= codes_.size()) {
    codes_first_ = index;
    codes_ =
        tensor_.codes.read(reader_, (first_ + index) * bytes, std::min(kPanelRows, count_ - index) * bytes);
  }
  found.codes = &codes_[(index - codes_first_) * bytes];
  return found;
}

uint64_t ScaledReader::checksum() const {
  return checksum_of(scales_) ^ checksum_of(std::as_bytes(std::span(zero_points_)));
}

}  // namespace zubda
