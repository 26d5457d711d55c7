#include <cstring>
#include <random>

#include "base/utf8.h"
#include "encoders/graph/description.h"
#include "encoders/running/data.h"
#include "fuzz/parsers.h"
#include "meter/csv_log.h"
#include "meter/history.h"
#include "meter/pages/html.h"
#include "models/decoder_config.h"
#include "server/dialect.h"
#include "server/prompter.h"
#include "store/gguf/source.h"
#include "store/gguf/text_files.h"
#include "store/weight_files.h"
#include "text/grammar/schema.h"

namespace zubda::fuzz {
namespace {

void require(bool holds, const std::string& finding) {
  if (!holds) throw std::logic_error(finding);
}

std::vector<TokenId> encode_and_decode(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<TokenId> ids = tokenizer.add_special_tokens(tokenizer.encode(text));
  StreamDecoder decoder(tokenizer);
  std::string streamed;
  for (const TokenId id : ids) streamed += decoder.push(id);
  streamed += decoder.finish();
  require(find_invalid_utf8(streamed + tokenizer.decode(ids)) == std::string::npos,
          "a decoded text is not UTF-8");
  return ids;
}

/// Removes the first byte, which chooses among a parser's cases, and gives it.
size_t take_kind(std::string_view& bytes) {
  if (bytes.empty()) return 0;
  const auto kind = static_cast<uint8_t>(bytes[0]);
  bytes.remove_prefix(1);
  return kind;
}

}  // namespace

void read_tokenizer(std::string_view bytes) {
  scratch().write("tokenizer.json", take_part(bytes));
  encode_and_decode(Tokenizer::load(*open_source(scratch().path())), bytes);
}

void read_gguf(std::string_view bytes) {
  constexpr std::string_view kText = "The ferry's 62 sheep <s> caf\u00e9\n   \u7f8a<|end|> ";
  const auto read = [&](uint64_t offset, std::span<std::byte> out) {
    require(offset + out.size() <= bytes.size(), "a read lies outside the file");
    std::memcpy(out.data(), &bytes[offset], out.size());
  };
  const gguf::Header header(read, bytes.size(), "the input");
  for (const TensorInfo& tensor : header.tensors)
    require(tensor.offset + tensor.bytes <= bytes.size(), "a tensor lies outside the file");
  if (gguf::has_text_file(header, "tokenizer.json")) {
    const std::vector<TokenId> ids = encode_and_decode(Tokenizer::load(header), kText);
    scratch().write("tokenizer.json", gguf::text_file(header, "tokenizer.json").value());
    require(ids == encode_and_decode(Tokenizer::load(*open_source(scratch().path())), kText),
            "the header and its tokenizer.json give different tokens");
  }
  for (const std::string& name : gguf::text_file_names(header)) {
    require(stays_inside_folder(name), "a text file lies outside the model's folder");
    gguf::text_file(header, name);
  }
  if (std::ranges::count(header.tensors, "token_embd.weight", &TensorInfo::name) != 0)
    DecoderConfig::load(*gguf::source_of_headers({header}));
}

void read_template(std::string_view bytes) {
  static const Json messages = Json::parse(
      R"([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Caf\u00e9 <s>?"},
          {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"n": 1.5}}}]}])",
      "messages");
  scratch().write("chat_template.jinja", bytes);
  const ChatPrompt prompt = ChatTemplate::load(*open_source(scratch().path()))
                                .value()
                                .render({*messages.get_if<Json::Array>(), {}, true, {}});
  for (const ByteRange& range : prompt.literal)
    require(range.end <= prompt.text.size(), "a range lies outside the prompt");
}

void read_schema(std::string_view bytes) {
  static const Tokenizer tokenizer = Tokenizer::load(*open_source(model("llama")));
  static const grammar::Spellings spellings(tokenizer);
  grammar::Matcher matcher(grammar::compile_schema({Json::parse(bytes, "the schema"), "the schema"}));
  std::minstd_rand random(bytes.size());
  std::string text;
  while (text.size() < 48 && !matcher.may_end()) {
    std::vector<TokenId> allowed;
    for (const grammar::Spellings::Entry& entry : spellings.entries()) {
      if (matcher.allowed(spellings).contains(entry.token)) allowed.push_back(entry.token);
    }
    if (allowed.empty()) return;
    const std::string piece = tokenizer.bytes_of(allowed[random() % allowed.size()]);
    require(matcher.advance(piece), "an allowed token was refused after " + text);
    text += piece;
  }
  try {
    if (matcher.may_end()) Json::parse(text, "the answer");
  } catch (const Error& error) {
    throw std::logic_error(text + ": " + error.what());
  }
}

void read_log(std::string_view bytes) {
  const Path file = scratch().write("runs.csv", bytes);
  meter::check_csv_log(file, {{"started", "now"}, {"energy_joules", 1.5}});
  meter::History history;
  history.add_log(file);
  if (history.all.runs == 0) return;
  meter::history_json(history).dump();
  const meter::Page page = meter::history_page(history, "runs.csv");
  meter::to_html(page);
  meter::to_markdown(page);
}

void read_table(std::string_view bytes) {
  static const encoders::Model models[] = {encoders::Model::open(*open_source(model("distilbert"))),
                                           encoders::Model::open(*open_source(model("vit")))};
  constexpr const char* kNames[] = {"data.csv", "data.tsv", "data.jsonl", "data.txt"};
  const size_t kind = take_kind(bytes);
  const Path file = scratch().write(kNames[kind % 4], bytes);
  encoders::read_examples(file, models[kind / 4 % 2], {.labelled = true});
}

void read_labels(std::string_view bytes) {
  static const auto source = open_source(model("vit"));
  constexpr const char* kNames[] = {"labels.csv", "labels.tsv", "labels.json", "labels.txt"};
  const size_t kind = take_kind(bytes);
  encoders::Description description;
  description.labels = scratch().write(kNames[kind % 4], bytes).string();
  const std::string config = encoders::described_config(*source, description).json().dump();
  require(find_invalid_utf8(config) == std::string::npos, "a label is not UTF-8");
}

void read_request(std::string_view bytes) {
  using namespace server;
  static const Prompter prompter(*open_source(model("llama")), Tokenizer::load(*open_source(model("llama"))),
                                 {}, true);
  constexpr std::array kDialects = {make_chat_dialect, make_completions_dialect, make_responses_dialect,
                                    make_messages_dialect};
  const std::string_view route = take_part(bytes);
  const std::unique_ptr<Dialect> dialect = kDialects[route.size() % 4](prompter.tokenizer());
  const Json body = Json::parse(take_part(bytes), "the request");
  CompletionRequest completion = prompter.blank_request();
  dialect->read(RequestFields(body), completion);
  Order order = prompter.order_for(std::move(completion));

  // The rest is what the model writes.
  server::Reply reply = {"id", "model"};
  Choice& choice = reply.choices.emplace_back();
  order.parser.push(order.start, false);
  choice.parts = order.parser.push(repair_utf8(bytes), true);
  choice.call_ids.assign(choice.parts.calls.size(), "call");
  choice.finish = Finish::kEndToken;
  dialect->whole(reply).dump();
}

}  // namespace zubda::fuzz
