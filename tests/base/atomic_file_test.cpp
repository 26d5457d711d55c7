#include <gtest/gtest.h>

#include <map>

#include "base/file_names.h"
#include "support/fails_with.h"
#include "support/scratch_folder.h"

namespace zubda::testing {
namespace {

class SingleFile : public ::testing::Test {
 protected:
  using Files = std::map<std::string, std::string>;

  Files files() const {
    Files found;
    for (const Path& file : std::filesystem::directory_iterator(folder.path()))
      found[file.filename()] = read_file(file, 100);
    return found;
  }

  const ScratchFolder folder;
  const Path path = folder.path() / "out.json";
};

TEST_F(SingleFile, ReplacesOnlyOurOwnUnchangedOutput) {
  folder.write("out.json", "the user's");
  write_file(path, "first");
  if (output_mark(path, "out.json") == OutputMark::kNone) GTEST_SKIP() << "no extended attributes here";
  write_file(path, "second");
  EXPECT_EQ(files(), (Files{{"out.json", "second"}, {"out.old-1.json", "the user's"}}));
  File::open_writable(path).resize(3);
  write_file(path, "third");
  EXPECT_EQ(files(),
            (Files{{"out.json", "third"}, {"out.old-1.json", "the user's"}, {"out.old-2.json", "sec"}}));
}

TEST_F(SingleFile, IsKeptWhenAnotherWriterTakesItsName) {
  for (const IfExists if_exists : {IfExists::kRefuse, IfExists::kKeepUnlessOurs}) {
    AtomicFile slow(path, if_exists);
    slow.append("slow");
    write_file(path, "quick");
    EXPECT_TRUE(fails_with([&] { slow.commit(); }, {"in the meantime", "kept as", "out.new-1.json"}));
    EXPECT_EQ(files(), (Files{{"out.json", "quick"}, {"out.new-1.json", "slow"}}));
    remove(folder.path() / "out.new-1.json");
  }
  EXPECT_TRUE(fails_with([&] { write_file(path, "late", IfExists::kRefuse); }, {"--force"}));
}

TEST_F(SingleFile, KeepsALinkAndThePermissions) {
  const auto secret = std::filesystem::perms::owner_read | std::filesystem::perms::owner_write;
  permissions(folder.write("target", ""), secret);
  create_symlink("target", path);
  write_file(path, "new");
  EXPECT_EQ(files(), (Files{{"out.json", "new"}, {"target", "new"}}));
  EXPECT_EQ(status(path).permissions(), secret);
}

TEST_F(SingleFile, RemovesOnlyWhatKilledWritersLeft) {
  folder.write(".out.json.12.partial", "stale");
  folder.write(".out.json.mine.partial", "the user's");
  const File live = File::open_writable(folder.write(".out.json.34.partial", "live"));
  ASSERT_TRUE(live.try_lock());
  write_file(path, "new");
  EXPECT_EQ(files(), (Files{{"out.json", "new"},
                            {".out.json.mine.partial", "the user's"},
                            {".out.json.34.partial", "live"}}));
}

}  // namespace
}  // namespace zubda::testing
