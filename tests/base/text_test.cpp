#include <gtest/gtest.h>

#include "base/json_field.h"
#include "base/names.h"
#include "base/text_file.h"
#include "base/units.h"
#include "base/utf8.h"
#include "support/fails_with.h"
#include "support/scratch_folder.h"

namespace zubda::testing {
namespace {

using namespace std::string_literals;

TEST(Utf8, EveryCharacterSurvives) {
  for (char32_t code = 0; code <= 0x10FFFF; code = code == 0xD7FF ? 0xE000 : code + 1) {
    std::string text;
    append_utf8(text, code);
    const Utf8Char decoded = decode_utf8(text);
    ASSERT_TRUE(decoded.valid && decoded.code == code && decoded.length == text.size()) << uint32_t{code};
  }
}

TEST(Utf8, FindsOverlongFormsSurrogatesAndCutCharacters) {
  for (const char* bad :
       {"\xC0\x80", "\xE0\x80\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82", "\x80"}) {
    EXPECT_EQ(find_invalid_utf8("nine char"s + bad), 9U) << quote(bad);
  }
  EXPECT_EQ(repair_utf8("a\xE2\x82z"), "a\uFFFDz");
}

TEST(TextFile, ReadsTheSameHoweverItWasSaved) {
  const ScratchFolder folder;
  for (const std::string& saved :
       {"\u00E9\n\U0001F600\n"s, "\uFEFF\u00E9\r\n\U0001F600\r\n"s,
        "\xFF\xFE\xE9\0\r\0\n\0\x3D\xD8\x00\xDE\r\0\n\0"s, "\xFE\xFF\0\xE9\0\n\xD8\x3D\xDE\x00\0\n"s}) {
    EXPECT_EQ(read_text_file(folder.write("text", saved)), "\u00E9\n\U0001F600\n");
  }
  EXPECT_EQ(read_text_file(folder.write("mixed", "a\r\nb\nc\r")), "a\r\nb\nc\r");
}

TEST(TextFile, NamesWhatItCannotRead) {
  const ScratchFolder folder;
  EXPECT_TRUE(
      fails_with([&] { read_text_file(folder.write("old", "one\ncaf\xE9")); }, {"old", "line 2", "UTF-8"}));
  EXPECT_TRUE(fails_with([&] { read_text_file(folder.write("wide", "a\0b\0"s)); }, {"wide", "UTF-16"}));
  EXPECT_TRUE(fails_with([&] { read_text_file(folder.write("big", "12345"), 4); }, {"big", "limit"}));
  EXPECT_TRUE(fails_with([&] { read_text_file(folder.path()); }, {"folder"}));
}

TEST(AtomicFile, LeavesTheOldFileUnlessCommitted) {
  const ScratchFolder folder;
  const Path path = folder.write("out", "old");
  AtomicFile(path).append("abandoned");
  EXPECT_EQ(read_file(path, 100), "old");
  AtomicFile file(path, IfExists::kReplace);
  file.append("new");
  file.commit();
  EXPECT_EQ(read_file(path, 100), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Json, KeepsOrderAndNamesFields) {
  const std::string text = R"({"z":[1,2.5,"x"],"a":{"b":null,"c":true}})";
  const Json json = Json::parse(text, "f.json");
  EXPECT_EQ(json.dump(), text);
  const JsonField root(json, "f.json");
  EXPECT_EQ(root["a"]["b"].integer_or(7, 0, 9), 7);
  EXPECT_TRUE(fails_with([&] { root["z"].items()[1].integer(0, 9); }, {"f.json", "z[1]", "whole number"}));
  EXPECT_TRUE(fails_with([&] { root["a"]["d"].string(); }, {"a.d is missing"}));
  EXPECT_TRUE(fails_with([] { Json::parse("{\n\"a\" 1}", "f.json"); }, {"f.json", "line 2"}));
  EXPECT_TRUE(fails_with([] { Json::parse(std::string(100000, '['), "f.json"); }, {"deeper than 128"}));
}

TEST(Units, ShowThreeDigits) {
  EXPECT_EQ(format_bytes(999), "999 B");
  EXPECT_EQ(format_bytes(999'600), "1.00 MB");
  EXPECT_EQ(format_bytes(3'422'777'952), "3.42 GB");
  EXPECT_EQ(format_duration(200), "3 min 20 s");
}

TEST(Names, DoNotDependOnTheOrderOfTheirEnum) {
  enum class Side { kLeft, kRight };
  const Names<Side> names = {{Side::kRight, "right"}, {Side::kLeft, "left"}};
  EXPECT_EQ(names.of(Side::kLeft), "left");
  EXPECT_EQ(names.find("right"), Side::kRight);
  EXPECT_EQ(names.find("up"), std::nullopt);
  EXPECT_EQ(names.value_at(0), Side::kRight);
}

}  // namespace
}  // namespace zubda::testing
