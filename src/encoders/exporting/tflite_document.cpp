#include "encoders/exporting/tflite_document.h"

#include <flatbuffers/flatbuffers.h>

#include "base/error.h"
#include "zubda/version.h"

namespace zubda::encoders {
namespace {

using Table = flatbuffers::Offset<flatbuffers::Table>;
using Code = TfliteDocument::Code;

/// By operator: its table's number among the kinds of options, and the version that takes int8.
const std::map<Code, std::pair<uint8_t, int32_t>> kOperatorFacts = {
    {Code::kAdd, {11, 2}},       {Code::kAveragePool, {5, 2}},    {Code::kConvolve, {1, 3}},
    {Code::kDepthwise, {2, 3}},  {Code::kDequantize, {0, 2}},     {Code::kLogistic, {0, 2}},
    {Code::kMaxPool, {5, 2}},    {Code::kMultiply, {21, 2}},      {Code::kRelu, {0, 2}},
    {Code::kRelu6, {0, 2}},      {Code::kSoftmax, {9, 1}},        {Code::kPad, {0, 2}},
    {Code::kPadWith, {0, 2}},    {Code::kMean, {27, 2}},          {Code::kSubtract, {28, 1}},
    {Code::kReduceMax, {27, 1}}, {Code::kBatchProduct, {101, 1}}, {Code::kGelu, {116, 2}}};

std::pair<uint8_t, int32_t> facts_of(Code code) {
  return kOperatorFacts.contains(code) ? kOperatorFacts.at(code) : std::pair<uint8_t, int32_t>(0, 1);
}

/// A table with these fields in order. An offset of 0 is one that is left out.
template <typename... Fields>
Table table_of(flatbuffers::FlatBufferBuilder& builder, const Fields&... fields) {
  const auto start = builder.StartTable();
  flatbuffers::voffset_t number = 0;
  [[maybe_unused]] const auto add = [&]<typename Field>(const Field& field) {
    const flatbuffers::voffset_t place = flatbuffers::FieldIndexToOffset(number++);
    if constexpr (std::is_arithmetic_v<Field>) {
      builder.AddElement(place, field);
    } else {
      builder.AddOffset(place, field);
    }
  };
  (add(fields), ...);
  return builder.EndTable(start);
}

}  // namespace

struct TfliteDocument::Parts {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<Table> buffers;
  std::vector<Table> operators;
  std::vector<Code> codes;
};

TfliteDocument::TfliteDocument() : parts_(std::make_unique<Parts>()) {
  parts_->buffers.push_back(table_of(parts_->builder));
}

TfliteDocument::~TfliteDocument() = default;

uint32_t TfliteDocument::add_buffer(std::span<const std::byte> bytes) {
  flatbuffers::FlatBufferBuilder& builder = parts_->builder;
  if (builder.GetSize() + bytes.size() > 2'000'000'000)
    fail("a TensorFlow Lite file holds at most 2 GB; quantize the model first");
  builder.ForceVectorAlignment(bytes.size(), 1, 16);
  parts_->buffers.push_back(
      table_of(builder, builder.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size())));
  return parts_->buffers.size() - 1;
}

int32_t TfliteDocument::tensor(Tensor described, std::span<const std::byte> bytes) {
  tensors_.emplace_back(std::move(described), bytes.empty() ? 0 : add_buffer(bytes));
  return static_cast<int32_t>(tensors_.size() - 1);
}

int32_t TfliteDocument::operation(Code code, const Sizes& inputs, Tensor output, const Options& options) {
  flatbuffers::FlatBufferBuilder& builder = parts_->builder;
  const int32_t result = tensor(std::move(output));
  const auto number = static_cast<uint32_t>(std::ranges::find(parts_->codes, code) - parts_->codes.begin());
  if (number == parts_->codes.size()) parts_->codes.push_back(code);
  const auto start = builder.StartTable();
  for (size_t field = 0; field < options.size(); ++field)
    std::visit([&](auto value) { builder.AddElement(flatbuffers::FieldIndexToOffset(field), value); },
               options[field]);
  const Table given = builder.EndTable(start);
  const uint8_t kind = facts_of(code).first;
  const auto reads = builder.CreateVector(inputs);
  parts_->operators.push_back(
      table_of(builder, number, reads, builder.CreateVector(&result, 1), kind, kind != 0 ? given : Table()));
  return result;
}

uint64_t TfliteDocument::write(int32_t input, int32_t output,
                               const std::map<std::string, std::string>& metadata, AtomicFile& file) {
  constexpr uint32_t kSchemaVersion = 3;
  flatbuffers::FlatBufferBuilder& builder = parts_->builder;
  std::vector<Table> tensors;
  for (const auto& [own, buffer] : tensors_) {
    const auto zeros = builder.CreateVector(std::vector(own.scales.size(), own.zero));
    const Table grid = own.scales.empty()
                           ? Table()
                           : table_of(builder, Table(), Table(), builder.CreateVector(own.scales), zeros,
                                      uint8_t{0}, Table(), own.scaled_axis);
    const auto name = builder.CreateString(own.name.empty() ? std::to_string(tensors.size()) : own.name);
    tensors.push_back(table_of(builder, builder.CreateVector(own.shape), static_cast<int8_t>(own.type),
                               buffer, name, grid));
  }
  std::vector<Table> codes;
  for (const Code code : parts_->codes) {
    const auto number = static_cast<int32_t>(code);
    codes.push_back(table_of(builder, static_cast<int8_t>(std::min(number, 127)), Table(),
                             facts_of(code).second, number));
  }
  std::vector<Table> entries;
  for (const auto& [key, value] : metadata) {
    const uint32_t buffer = add_buffer(std::as_bytes(std::span(value)));
    entries.push_back(table_of(builder, builder.CreateString(key), buffer));
  }
  const Table graph = table_of(builder, builder.CreateVector(tensors), builder.CreateVector(&input, 1),
                               builder.CreateVector(&output, 1), builder.CreateVector(parts_->operators),
                               builder.CreateString("main"));
  builder.Finish(
      table_of(builder, kSchemaVersion, builder.CreateVector(codes), builder.CreateVector(&graph, 1),
               builder.CreateString(fmt::format("Zubda {}", version())),
               builder.CreateVector(parts_->buffers), Table(), builder.CreateVector(entries)),
      "TFL3");
  file.append(std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize())));
  return builder.GetSize();
}

}  // namespace zubda::encoders
