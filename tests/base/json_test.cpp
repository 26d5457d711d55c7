#include "base/json.h"

#include <gtest/gtest.h>

namespace zubda::testing {
namespace {

TEST(Json, IntegersKeepAllTheirDigits) {
  const std::string text = R"({"id":18446744073709551615,"sum":[-123456789012345678901234567890,1.5,7]})";
  const Json json = Json::parse(text, "");
  EXPECT_EQ(json.dump(), text);
  EXPECT_EQ(*json.find("id")->get_if<double>(), 0x1p64);
}

TEST(Json, AGeneratedListPrintsAsAnyOther) {
  const auto object_of = [](Json list) {
    return Json(Json::Object{{"a\n", std::move(list)}, {"b", Json::Array()}});
  };
  const Json generated = object_of(Json::generated(2, [](size_t index) { return index; }));
  EXPECT_EQ(generated.dump(), object_of(Json::Array{0, 1}).dump());
  EXPECT_EQ(generated.dump(1), "{\n \"a\\n\": [\n  0,\n  1\n ],\n \"b\": []\n}");
}

}  // namespace
}  // namespace zubda::testing
