// archive_speed FILE THREADS  codes a safetensors file's tensors in memory, once each way after a warm-up,
// and prints the rates as JSON. Checksums are included, as in a real archive.
#include <fmt/core.h>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "formats/entropy/chunk_coder.h"
#include "store/packed/index.h"

int main(int argc, char** argv) try {
  using namespace zubda;
  if (argc != 3) fail("usage: archive_speed FILE THREADS");
  const SafetensorsFile file = SafetensorsFile::open(argv[1]);
  std::vector<std::byte> original(file.file().size());
  file.file().read_at(0, original);
  std::vector<Chunk> chunks;
  for_each_chunk(0, file.data_offset(), original.size(), file.tensors(),
                 std::vector<TensorLayout>(file.tensors().size()), [&](const Chunk& chunk) {
                   if (chunk.tensor != Chunk::kNone) chunks.push_back(chunk);
                 });

  ThreadPool pool(std::stoul(argv[2]));
  std::vector<ChunkCoder> coders(pool.size());
  std::vector<std::byte> coded(original.size());
  std::vector<std::byte> restored(original.size());
  std::vector<ChunkPlace> places(chunks.size());
  const auto rate = [&](ThreadPool::Task task) {
    pool.run(chunks.size(), task);
    const Stopwatch clock;
    pool.run(chunks.size(), task);
    return static_cast<double>(original.size() - file.data_offset()) / clock.seconds();
  };
  const double pack = rate([&](size_t number, size_t thread) {
    const Chunk& chunk = chunks[number];
    const auto bytes =
        coders[thread].encode(file.tensors()[chunk.tensor].dtype, {&original[chunk.offset], chunk.bytes});
    places[number] = {chunk.offset, bytes.size(), checksum_of(bytes)};
    std::memcpy(&coded[chunk.offset], bytes.data(), bytes.size());
  });
  const double unpack = rate([&](size_t number, size_t thread) {
    const Chunk& chunk = chunks[number];
    const std::span<const std::byte> bytes(&coded[chunk.offset], places[number].bytes);
    if (checksum_of(bytes) != places[number].checksum) fail("a checksum changed");
    if (bytes.size() == chunk.bytes) {
      std::memcpy(&restored[chunk.offset], bytes.data(), bytes.size());
    } else if (!coders[thread].decode(file.tensors()[chunk.tensor].dtype, bytes,
                                      {&restored[chunk.offset], chunk.bytes})) {
      fail("a chunk did not decode");
    }
  });

  const size_t start = file.data_offset();
  if (std::memcmp(&original[start], &restored[start], original.size() - start) != 0)
    fail("the round trip changed the data");
  uint64_t coded_bytes = 0;
  for (const ChunkPlace& place : places) coded_bytes += place.bytes;
  fmt::print("{{\"pack_bytes_per_s\": {}, \"unpack_bytes_per_s\": {}, \"coded_bytes\": {}}}\n", pack, unpack,
             coded_bytes);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
