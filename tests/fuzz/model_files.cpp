#include "base/bits.h"
#include "compare/toml.h"
#include "encoders/graph/config.h"
#include "encoders/onnx/import.h"
#include "engine/generate/generation_defaults.h"
#include "fuzz/parsers.h"
#include "models/decoder_config.h"
#include "parallel/balance/replay.h"
#include "store/packed/verify.h"

namespace zubda::fuzz {
namespace {

constexpr uint64_t kMostDecodedBytes = 8 << 20;

/// Makes a packed file's checksums right again, so that changed bytes reach the code behind them.
std::string resealed(std::string file) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(file));
  const SafetensorsHeader header = SafetensorsHeader::parse(bytes, file.size(), "the input");
  const size_t mark = file.find("zubda.checksum");
  if (header.tensors.size() != 4 || mark == std::string::npos || mark + 33 > file.size()) return file;
  const TensorInfo& table = header.tensors[1];
  for (size_t row = 0; row < table.bytes / sizeof(ChunkPlace); ++row) {
    char* at = &file[table.offset + row * sizeof(ChunkPlace)];
    auto place = load<ChunkPlace>(at);
    if (place.offset > file.size() || place.bytes > file.size() - place.offset) continue;
    place.checksum = checksum_of(bytes.subspan(place.offset, place.bytes));
    store(at, place);
  }
  return file.replace(mark + 17, 16, fmt::format("{:016x}", checksum_of(bytes.subspan(table.offset))));
}

void read_tensors(const OriginalFiles& files) {
  OriginalReader reader;
  uint64_t total = 0;
  for (const OriginalFile& file : files.files()) {
    for (const TensorInfo& tensor : file.tensors) {
      if ((total += tensor.bytes) > kMostDecodedBytes) return;
      reader.read(file, tensor.offset, tensor.bytes);
    }
  }
}

}  // namespace

void read_safetensors(std::string_view bytes) {
  read_tensors(OriginalFiles::open_model(scratch().write("model.safetensors", bytes)));
}

void read_pytorch(std::string_view bytes) {
  read_tensors(OriginalFiles::open_model(scratch().write("model.pt", bytes)));
}

void read_onnx(std::string_view bytes) {
  // The seeds keep their weights here, so that changes fall on their operators.
  static const Path weights = scratch().write("weights", std::string(1 << 20, '<'));
  const Path path = scratch().write("model.onnx", bytes);
  const encoders::onnx::ModelFile file = encoders::onnx::ModelFile::read(path);
  encoders::Config config;
  if (file.takes_images()) config.image = {.height = 8, .width = 8};
  for (const encoders::Node& node : import_graph(file, config).nodes) {
    if (node.weights.rows != 0) node.weights.read(node.weights.rows - 1, 1);
  }
}

void read_picture(std::string_view bytes) { images::Image::decode(bytes, kMostDecodedBytes); }

void read_packed(std::string_view bytes) {
  const PackedFile file(
      SafetensorsFile::open(scratch().write(kPackedFileName, resealed(std::string(bytes)))));
  ChunkScratch memory;
  uint64_t total = 0;
  for (size_t chunk = 0; chunk < file.chunks().size() && total < kMostDecodedBytes; ++chunk) {
    std::vector<std::byte> original(file.chunks()[chunk].bytes);
    total += original.size();
    file.describe(file.chunks()[chunk]);
    file.padding_is_clean(chunk);
    file.decode(chunk, memory, original);
  }
}

void read_config(std::string_view bytes) {
  static const Tokenizer tokenizer = Tokenizer::load(*open_source(model("llama")));
  if (bytes.starts_with('#')) {
    compare::load_toml(scratch().write("plan.toml", bytes));
    return;
  }
  for (const char* name : {"config.json", "generation_config.json", "preprocessor_config.json"})
    scratch().write(name, bytes.empty() ? "{}" : take_part(bytes));
  if (encoders::Config::describes(*open_source(scratch().path()))) {
    encoders::Config::load(*open_source(scratch().path()));
  } else {
    DecoderConfig::load(*open_source(scratch().path()));
    GenerationDefaults::load(*open_source(scratch().path()), tokenizer);
  }
}

void read_trace(std::string_view bytes) {
  using namespace parallel;
  static const RoutingTrace sound = RoutingTrace::load(model("routing.safetensors"));
  const Path file = scratch().write("trace", bytes);
  const bool is_placement = bytes.starts_with("{\"");
  const RoutingTrace trace = is_placement ? sound : RoutingTrace::load(file);
  const PlacementShape shape = {trace.shape.layers, trace.shape.experts, 2};
  replay(trace, is_placement ? ExpertPlacement::load(file, shape) : ExpertPlacement::in_order(shape), {}, 64);
}

}  // namespace zubda::fuzz
