#include <gtest/gtest.h>

#include "store/checkpoint.h"
#include "store/digest.h"
#include "store/packed/model_tensors.h"
#include "support/fails_with.h"
#include "support/scratch_folder.h"

namespace zubda {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::fails_with;

std::string framed(const std::string& header, std::string_view data) {
  std::string length(kSafetensorsLengthBytes, '\0');
  for (size_t i = 0; i < length.size(); ++i) length[i] = static_cast<char>(header.size() >> (8 * i));
  return length + header + std::string(data);
}

std::string entry(std::string_view name, uint64_t begin, uint64_t end) {
  return fmt::format(R"("{}":{{"dtype":"U8","shape":[{}],"data_offsets":[{},{}]}})", name, end - begin, begin,
                     end);
}

/// A file with a one-byte tensor for each letter, which holds that letter.
std::string file_of(std::string_view letters) {
  std::string header;
  for (size_t i = 0; i < letters.size(); ++i)
    header += (i == 0 ? "" : ",") + entry(letters.substr(i, 1), i, i + 1);
  return framed("{" + header + "}", letters);
}

class Folder : public ::testing::Test {
 protected:
  void index(std::string_view members) const {
    folder.write("model.safetensors.index.json", fmt::format(R"({{"weight_map":{{{}}}}})", members));
  }
  /// The bytes of all the tensors, in order.
  std::string content() const {
    std::string letters;
    const ModelTensors model = ModelTensors::open(folder.path());
    OriginalReader reader;
    for (const OriginalFile& file : model.files()) {
      for (const TensorInfo& info : file.tensors) {
        if (model.find(info.name).value_or(ModelTensor{}).info != &info) continue;
        letters += static_cast<char>(reader.read(file, info.offset, 1)[0]);
      }
    }
    return letters;
  }
  ::testing::AssertionResult refused(std::initializer_list<std::string_view> parts) const {
    return fails_with([&] { open_checkpoint(folder.path()); }, parts);
  }
  ::testing::AssertionResult file_refused(std::string_view bytes, std::string_view words) const {
    return refused({folder.write("model.safetensors", bytes).string(), words});
  }

  testing::ScratchFolder folder;
};

TEST(SafetensorsHeader, ParsesInMemoryWithOffsetsBeyond4GiB) {
  constexpr uint64_t kLarge = uint64_t{5} << 30;
  const std::string start =
      framed("{" + entry("b", kLarge, kLarge + 2) + "," + entry("a", 0, kLarge) + "}", "");
  const auto bytes = std::as_bytes(std::span(start));
  const auto header = SafetensorsHeader::parse(bytes, start.size() + kLarge + 2, "packed");
  ASSERT_EQ(header.tensors.size(), 2U);
  EXPECT_EQ(header.data_offset, start.size());
  EXPECT_EQ(header.tensors[0].elements(), kLarge);
  EXPECT_EQ(header.tensors[1].offset, start.size() + kLarge);
  EXPECT_TRUE(fails_with([&] { SafetensorsHeader::parse(bytes.first(20), kLarge, "packed"); },
                         {"packed", "truncated"}));
}

TEST(FormatShape, ShowsScalarsAndMatrices) {
  EXPECT_EQ(format_shape({}), "[]");
  EXPECT_EQ(format_shape(std::vector<uint64_t>{17, 65}), "[17, 65]");
}

TEST(Digest, MatchesPublishedValuesWhenFedInPieces) {
  Digest digest = Digest::sha256();
  digest.update("a");
  EXPECT_TRUE(digest.hex().starts_with("ca978112"));
  digest.update("bc");
  EXPECT_EQ(digest.hex(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(Digest::git_blob(0).hex(), "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391");
}

TEST_F(Folder, NamesTheDamageInAFile) {
  const std::string whole = file_of("ab");
  for (const size_t size : {size_t{0}, size_t{5}, size_t{30}, whole.size() - 1}) {
    EXPECT_TRUE(file_refused(whole.substr(0, size), "truncated"));
  }
  EXPECT_TRUE(file_refused(whole + "x", "after its last tensor"));
  EXPECT_TRUE(file_refused(framed("{" + entry("a", 0, 2) + "," + entry("b", 1, 3) + "}", "abc"),
                           "overlap tensor 'a'"));
  EXPECT_TRUE(file_refused(framed("{" + entry("a", 90, 91) + "}", "a"), "out of range"));
  EXPECT_TRUE(file_refused(framed("{" + entry("a", 1, 2) + "}", "ab"), "hole"));
}

TEST_F(Folder, KnowsOtherFormatsByContent) {
  const std::pair<std::string, std::string_view> formats[] = {
      {"GGUF\3\0\0\0{"s, "is a GGUF file"},
      {"PK\3\4\0\0\10\10\0\0"s, "zip archive"},
      {"\x80\2\x8a\nl\xfc\x9c", "Python pickle"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"}};
  for (const auto& [bytes, words] : formats) {
    EXPECT_TRUE(file_refused(bytes, words));
    fs::rename(folder.path() / "model.safetensors", folder.path() / "weights.bin");
    EXPECT_TRUE(refused({"weights.bin", words}));
  }
}

TEST_F(Folder, PrefersTheSingleFileThenTheIndex) {
  folder.write("one.safetensors", file_of("ba"));
  folder.write("two.safetensors", file_of("c"));
  folder.write("._two.safetensors", "left by macOS");
  folder.write("adapter_model.safetensors", file_of("z"));
  EXPECT_EQ(content(), "bac");
  index(R"("a":"./one.safetensors")");
  EXPECT_EQ(content(), "ba");
  folder.write("model.safetensors", file_of("m"));
  EXPECT_EQ(content(), "m");
  EXPECT_EQ(open_checkpoint(folder.path() / "model.safetensors.index.json").at(0).tensors().size(), 2U);
}

TEST_F(Folder, ChecksANumberedSeriesThatHasNoIndex) {
  folder.write("model-00001-of-00002.safetensors", file_of("a"));
  EXPECT_TRUE(refused({"missing the shard 'model-00002-of-00002.safetensors'"}));
  folder.write("model-00002-of-00002.safetensors", file_of("b"));
  EXPECT_EQ(content(), "ab");
  folder.write("consolidated.safetensors", file_of("xy"));
  EXPECT_TRUE(refused({"more than one set of weights"}));
}

TEST_F(Folder, ChecksTheIndexAgainstTheShards) {
  folder.write("one", file_of("a"));
  index(R"("a":"one","b":"two")");
  EXPECT_TRUE(refused({"'two'", "missing"}));
  folder.write("two", file_of("c"));
  EXPECT_TRUE(refused({"tensor 'b' in 'two'", "does not hold it"}));
  folder.write("two", file_of("ab"));
  EXPECT_EQ(content(), "ab");
  folder.write("one", file_of("ac"));
  folder.write("two", file_of("bc"));
  EXPECT_TRUE(refused({"tensor 'c' is in both"}));
  folder.write("one", file_of("a"));
  folder.write("two", file_of("b"));
  index(R"("a":"two","b":"one")");
  EXPECT_TRUE(refused({"tensor 'a' in 'two'"}));
  index("");
  EXPECT_TRUE(refused({"weight_map lists no tensors"}));
  index(R"("a":1)");
  EXPECT_TRUE(refused({"file name for 'a'"}));
}

TEST_F(Folder, KeepsShardNamesInside) {
  for (const char* shard : {"../one", "/one", "sub/../../one", "", "one\\u0000x", "..\\\\one"}) {
    index(fmt::format(R"("a":"{}")", shard));
    EXPECT_TRUE(refused({"not a path inside"})) << shard;
  }
}

TEST_F(Folder, FollowsLinksAndReportsDanglingOnes) {
  const testing::ScratchFolder blobs;
  const Path blob = blobs.write("blob", file_of("a"));
  fs::create_symlink(blob, folder.path() / "one.safetensors");
  index(R"("a":"one.safetensors")");
  EXPECT_EQ(content(), "a");
  fs::remove(blob);
  EXPECT_TRUE(refused({"one.safetensors is a dangling link"}));
}

TEST_F(Folder, SaysWhyThereAreNoWeights) {
  EXPECT_TRUE(fails_with([&] { open_checkpoint(folder.path() / "none"); }, {"none does not exist"}));
  EXPECT_TRUE(refused({"is empty"}));
  folder.write("training_args.bin", "PK\3\4");
  EXPECT_TRUE(refused({"no .safetensors, .gguf or PyTorch file"}));
  folder.write("adapter_model.safetensors", file_of("a"));
  EXPECT_TRUE(refused({"only an adapter"}));
}

TEST_F(Folder, PointersSurviveAMove) {
  ModelTensors first = ModelTensors::open(folder.write("x.safetensors", file_of("ab")));
  const ModelTensor before = first.find("b").value_or(ModelTensor{});
  const ModelTensors second = std::move(first);
  EXPECT_EQ(second.find("b").value_or(ModelTensor{}).info, before.info);
  EXPECT_EQ(second.files().data(), before.file);
  EXPECT_FALSE(second.find("c"));
}

}  // namespace
}  // namespace zubda
