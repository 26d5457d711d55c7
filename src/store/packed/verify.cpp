#include "store/packed/verify.h"

#include <map>

#include "base/error.h"
#include "store/packed/chunk_stream.h"

namespace zubda {
namespace {

class Verifier {
 public:
  Verifier(const OriginalFiles& source, const OriginalFiles* original)
      : packed_(*source.packed()),
        files_(source.files()),
        twins_(files_.size()),
        stream_("Verifying", packed_.chunks()),
        hashes_(files_.size()),
        undecodable_(files_.size()) {
    if (original != nullptr) pair_with(*original);
  }

  std::vector<Problem> run(size_t threads) {
    ThreadPool pool(stream_threads(threads));
    std::vector<OriginalReader> readers(2 * pool.size());
    stream_.run(pool, [&](size_t number, size_t thread) {
      check_chunk(number, readers[2 * thread], readers[2 * thread + 1]);
    });
    for (size_t number = 0; number < files_.size(); ++number) check_file(number);
    return std::move(problems_);
  }

 private:
  void pair_with(const OriginalFiles& original) {
    std::map<std::string, const OriginalFile*> unpaired;
    for (const OriginalFile& file : original.files()) unpaired[file.record.name] = &file;
    const auto is_tensors = [](const OriginalFile& file) { return file.record.role == FileRole::kTensors; };
    // A lone file, under any name, stands for the weights alone.
    const bool lone = original.files().size() == 1 && std::ranges::count_if(files_, is_tensors) == 1;
    for (size_t number = 0; number < files_.size(); ++number) {
      const FileRecord& record = files_[number].record;
      if (lone && !is_tensors(files_[number])) continue;
      const auto twin = lone ? unpaired.begin() : unpaired.find(record.name);
      if (twin == unpaired.end()) {
        problems_.push_back({record.name, {}, "is not in the original"});
        continue;
      }
      if (twin->second->record.bytes == record.bytes) {
        twins_[number] = twin->second;
      } else {
        problems_.push_back(
            {record.name,
             {},
             fmt::format("has {} bytes, but the original has {}", record.bytes, twin->second->record.bytes)});
      }
      unpaired.erase(twin);
    }
    for (const auto& [name, file] : unpaired) problems_.push_back({name, {}, "is only in the original"});
  }

  void check_chunk(size_t number, OriginalReader& ours, OriginalReader& theirs) {
    const Chunk& chunk = packed_.chunks()[number];
    const OriginalFile& file = files_[chunk.file];
    std::span<const std::byte> bytes;
    std::string what;
    try {
      bytes = ours.read(file, chunk.offset, chunk.bytes);
    } catch (const DamagedChunk&) {
      what =
          fmt::format("is damaged, at offset {} of the packed file", packed_.index().places[number].offset);
    }
    if (!bytes.empty() && twins_[chunk.file] != nullptr &&
        std::memcmp(bytes.data(), theirs.read(*twins_[chunk.file], chunk.offset, chunk.bytes).data(),
                    chunk.bytes) != 0) {
      what = "differs from the original";
    }
    if (what.empty() && !packed_.padding_is_clean(number))
      what = "is intact, but the padding after it is damaged";

    stream_.in_turn(0, number, [&] {
      if (bytes.size() != chunk.bytes) undecodable_[chunk.file] = true;
      if (!undecodable_[chunk.file]) hashes_.add(chunk, bytes, file.record.bytes);
      const std::pair part(chunk.file, chunk.tensor);
      if (what.empty() || part == last_reported_) return;
      last_reported_ = part;
      problems_.push_back({file.record.name, {}, what});
      if (chunk.tensor != Chunk::kNone) problems_.back().tensor = file.tensors[chunk.tensor].name;
    });
  }

  void check_file(size_t number) {
    const OriginalFile& file = files_[number];
    const auto report = [&](const std::string& what) { problems_.push_back({file.record.name, {}, what}); };
    if (file.record.role != FileRole::kCopied) {
      if (packed_.index().form != PackedForm::kQuantized && !undecodable_[number] &&
          hashes_[number] != file.record.sha256)
        report("does not decode to its recorded SHA-256");
    } else if (!std::filesystem::exists(file.path) || hash_file(file.path) != file.record.sha256) {
      report(fmt::format("{} since it was packed", change_in(file)));
    } else if (twins_[number] != nullptr && hash_file(twins_[number]->path) != file.record.sha256) {
      report("differs from the original");
    }
  }

  const PackedFile& packed_;
  std::span<const OriginalFile> files_;
  /// By file: its original, if that is there and of the same length.
  std::vector<const OriginalFile*> twins_;
  ChunkStream stream_;
  FileHashes hashes_;
  std::vector<bool> undecodable_;
  std::pair<uint32_t, uint32_t> last_reported_ = {Chunk::kNone, Chunk::kNone};
  std::vector<Problem> problems_;
};

}  // namespace

std::vector<Problem> verify(const OriginalFiles& source, const OriginalFiles* original, size_t threads) {
  return Verifier(source, original).run(threads);
}

}  // namespace zubda
