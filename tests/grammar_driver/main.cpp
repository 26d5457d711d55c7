// Follows texts through schemas for the pytest files: `grammar_driver < cases.json`, which is a list of
// {"schema", "texts"}. For each it prints {"error"}, or {"written"}: whether each text can be written.

#include <cstdio>

#include "text/grammar/matcher.h"
#include "text/grammar/schema.h"
#include "zubda/error.h"

namespace zubda {
namespace {

Json follow(const JsonField& one) {
  try {
    const auto language = grammar::compile_schema(one["schema"]);
    Json::Array written;
    for (const JsonField& text : one["texts"].items()) {
      grammar::Matcher matcher(language);
      bool is_alive = true;
      for (const char& byte : text.string()) is_alive = is_alive && matcher.advance({&byte, 1});
      written.emplace_back(is_alive && matcher.may_end());
    }
    return Json::Object{{"written", written}};
  } catch (const Error& error) {
    return Json::Object{{"error", error.what()}};
  }
}

}  // namespace
}  // namespace zubda

int main() try {
  using namespace zubda;
  const Json cases = Json::parse(read_standard_input(kMaxJsonFileBytes), "the cases");
  Json::Array results;
  for (const JsonField& one : JsonField(cases, "the cases").items()) results.push_back(follow(one));
  return std::puts(Json(results).dump().c_str()) < 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
