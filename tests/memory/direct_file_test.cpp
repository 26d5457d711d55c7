#include "memory/direct_file.h"

#include <gtest/gtest.h>

#include "base/virtual_memory.h"
#include "support/fails_with.h"
#include "support/scratch_folder.h"

namespace zubda::testing {
namespace {

TEST(DirectFile, GoesOnWhenAReadIsRefusedAndNamesAShortFile) {
  const ScratchFolder folder;
  const std::string text = std::string(5000, 'a') + "the end";
  const File file = File::open(folder.write("weights", text));
  DirectFile direct(file);
  const VirtualMemory room(3 * DirectFile::kAlignment);
  // Direct I/O refuses this buffer with EINVAL, as some file systems refuse any.
  const std::span to(room.data() + 1, 2 * DirectFile::kAlignment);
  direct.read(0, to, text.size());
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(to.data()), text.size()), text);
  EXPECT_FALSE(direct.changed());

  folder.write("weights", "short");
  EXPECT_TRUE(direct.changed());
  EXPECT_TRUE(fails_with([&] { direct.read(4096, to, 100); }, {"weights", "cut short", "4196"}));
}

}  // namespace
}  // namespace zubda::testing
