#include "parallel/balance/routing_trace.h"

#include <algorithm>
#include <charconv>

#include "base/bits.h"
#include "base/checksum.h"
#include "base/error.h"
#include "base/json.h"
#include "base/units.h"
#include "store/safetensors.h"

namespace zubda::parallel {
namespace {

constexpr std::string_view kTraceFormat = "zubda-routing";
constexpr size_t kTraceVersion = 1;
constexpr size_t kMaxTraceExperts = 1024;
constexpr size_t kMaxTraceLayers = 1024;
constexpr uint64_t kMaxTraceBytes = 2'000'000'000;

std::string checksum(const RoutingTrace& trace) {
  const RoutingTrace::Shape& shape = trace.shape;
  const uint64_t words[] = {shape.layers,  shape.chunks,
                            shape.context, shape.chosen,
                            shape.experts, checksum_of(std::as_bytes(std::span(trace.choices)))};
  return fmt::format("{:016x}", checksum_of(std::as_bytes(std::span(words))));
}

}  // namespace

uint64_t RoutingTrace::Shape::checked_bytes() const {
  const uint64_t bytes = uint64_t{layers} * chunks * context * chosen * sizeof(uint16_t);
  if (experts > kMaxTraceExperts || layers > kMaxTraceLayers)
    fail("a routing trace holds at most {} layers of {} experts", kMaxTraceLayers, kMaxTraceExperts);
  if (bytes > kMaxTraceBytes) {
    fail("a routing trace of {} is beyond the limit of {}; lower --chunks", format_bytes(bytes),
         format_bytes(kMaxTraceBytes));
  }
  return bytes;
}

void RoutingTrace::record(size_t layer, size_t first_token, std::span<const WeightedRow> chosen) {
  std::ranges::transform(chosen, &choices[(layer * tokens() + first_token) * shape.chosen],
                         &WeightedRow::row);
}

void RoutingTrace::write(AtomicFile& file) const {
  const auto bytes = std::as_bytes(std::span(choices));
  const Json::Object metadata = {{"format", kTraceFormat},
                                 {"version", std::to_string(kTraceVersion)},
                                 {"experts", std::to_string(shape.experts)},
                                 {"checksum", checksum(*this)}};
  const TensorInfo tensor = {
      "choices", DType::kU16, {shape.layers, shape.chunks, shape.context, shape.chosen}, 0, bytes.size()};
  file.append(encode_header({{"__metadata__", metadata}, header_entry(tensor)}, kSafetensorsLengthBytes));
  file.append(bytes);
  file.commit();
}

RoutingTrace RoutingTrace::load(const Path& file) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (!holds) fail("{} {}; record it with `zubda eval --save-routing`", file.string(), problem);
  };
  File::open(file);  // A missing file has a plainer error than a damaged one.
  const SafetensorsFile opened = [&] {
    try {
      return SafetensorsFile::open(file);
    } catch (const Error&) {
      fail("{} is cut short, damaged or not a routing trace; record it with `zubda eval --save-routing`",
           file.string());
    }
  }();
  std::map<std::string, std::string> metadata = opened.metadata();
  const auto number = [&](const std::string& key) {
    size_t value = 0;
    const std::string& text = metadata[key];
    std::from_chars(text.data(), text.data() + text.size(), value);
    require(value != 0, fmt::format("is damaged: it gives no number for {}", key));
    return value;
  };
  require(metadata["format"] == kTraceFormat, "is not a routing trace");
  if (number("version") > kTraceVersion) fail("{} is of a newer version; update Zubda", file.string());
  const std::span<const TensorInfo> tensors = opened.tensors();
  require(tensors.size() == 1 && tensors[0].dtype == DType::kU16 && tensors[0].shape.size() == 4 &&
              tensors[0].bytes != 0,
          "is damaged: it does not hold one tensor of choices");
  const std::vector<uint64_t>& sizes = tensors[0].shape;
  const Shape shape = {sizes[0], sizes[1], sizes[2], sizes[3], number("experts")};
  require(shape.chosen <= shape.experts && shape.experts <= kMaxTraceExperts &&
              shape.layers <= kMaxTraceLayers && tensors[0].bytes <= kMaxTraceBytes,
          "is damaged: its sizes are beyond those of a trace");
  RoutingTrace trace(shape);
  opened.file().read_at(tensors[0].offset, std::as_writable_bytes(std::span(trace.choices)));
  require(metadata["checksum"] == checksum(trace), "is damaged: its checksum does not match");
  require(std::ranges::max(trace.choices) < shape.experts,
          "is damaged: a token chose an expert that is not there");
  return trace;
}

}  // namespace zubda::parallel
