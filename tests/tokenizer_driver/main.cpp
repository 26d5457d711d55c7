// Gives pytest the parts of the tokenizer that no command exposes.
//
//   tokenizer_driver FOLDER < requests.json > answers.json
//
// A request is {"text", "literal": [[begin, end], ...]} or {"ids", "preceding"}; the input is a list of them.

#include <fmt/core.h>

#include <exception>

#include "base/json_field.h"
#include "base/stopwatch.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda {
namespace {

Json to_json(const std::vector<TokenId>& ids) { return Json::Array(ids.begin(), ids.end()); }

std::vector<JsonField> items_if_present(const JsonField& list) {
  return list.present() ? list.items() : std::vector<JsonField>();
}

std::vector<TokenId> read_ids(const JsonField& list) {
  std::vector<TokenId> ids;
  for (const JsonField& id : items_if_present(list)) ids.push_back(id.integer(INT32_MIN, INT32_MAX));
  return ids;
}

Json encode(const Tokenizer& tokenizer, const JsonField& request) {
  std::vector<ByteRange> literal;
  for (const JsonField& range : items_if_present(request["literal"])) {
    const std::vector<JsonField> ends = range.items();
    literal.push_back({static_cast<size_t>(ends.at(0).integer(0, INT64_MAX)),
                       static_cast<size_t>(ends.at(1).integer(0, INT64_MAX))});
  }
  const Stopwatch clock;
  const std::vector<TokenId> ids = tokenizer.encode(request["text"].string(), literal);
  return Json::Object{{"seconds", clock.seconds()}, {"ids", to_json(ids)}};
}

Json decode(const Tokenizer& tokenizer, const JsonField& request) {
  const std::vector<TokenId> ids = read_ids(request["ids"]);
  StreamDecoder stream(tokenizer, read_ids(request["preceding"]));
  Json::Array pieces;
  for (const TokenId id : ids) pieces.emplace_back(stream.push(id));
  pieces.emplace_back(stream.finish());
  return Json::Object{{"text", tokenizer.decode(ids)},
                      {"text_with_special", tokenizer.decode(ids, /*skip_special=*/false)},
                      {"pieces", std::move(pieces)},
                      {"with_special_tokens", to_json(tokenizer.add_special_tokens(ids))}};
}

Json run(const Path& folder) {
  const Json requests = Json::parse(read_standard_input(kMaxJsonFileBytes), "standard input");
  const Stopwatch clock;
  const Tokenizer tokenizer = Tokenizer::load(*open_source(folder));
  const double load_seconds = clock.seconds();
  Json::Array answers;
  for (const JsonField& request : JsonField(requests, "standard input").items()) {
    answers.push_back(request["text"].present() ? encode(tokenizer, request) : decode(tokenizer, request));
  }
  Json::Object result{{"load_seconds", load_seconds}, {"size", tokenizer.size()}};
  result.emplace_back("answers", std::move(answers));
  return result;
}

}  // namespace
}  // namespace zubda

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: tokenizer_driver FOLDER < requests.json\n", stderr);
    return 2;
  }
  try {
    fmt::print("{}\n", zubda::run(argv[1]).dump());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
