#include "server/net_service.h"

#include <openssl/evp.h>

#include "base/error.h"
#include "engine/net/labels.h"
#include "meter/charge.h"

namespace zubda::server {
namespace {

constexpr size_t kMaxInputs = 2048;

std::string to_base64(std::span<const std::byte> bytes) {
  std::string text(4 * divide_up(bytes.size(), 3) + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

/// Never a path or an address: a client must not make the server read or fetch anything.
std::string picture_of(const JsonField& input) {
  std::string text = input.string();
  if (text.starts_with("data:")) text.erase(0, text.find(',') + 1);
  std::erase_if(text, [](char letter) { return letter == '\n' || letter == '\r'; });
  std::string bytes(text.size() / 4 * 3 + 3, '\0');
  const int size =
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  if (size < 0) input.refuse("must be a JPEG or a PNG in base64, or a data: URL of one");
  bytes.resize(size);
  return bytes;
}

}  // namespace

NetService::NetService(std::string model_name, net::Model model, const net::SessionOptions& options,
                       const EnergyAccount& energy)
    : name(std::move(model_name)), model_(std::move(model)), session_({&model_}, options), energy_(energy) {}

Json NetService::run(const JsonField& body, size_t node,
                     FunctionRef<void(std::span<const float>, Json::Object&)> describe) {
  const JsonField input = body["input"];
  if (input.is<Json::Array>() && (input.array().empty() || input.array().size() > kMaxInputs))
    input.refuse(fmt::format("must have from 1 to {} items", kMaxInputs));
  const bool takes_images = model_.graph.takes_images();
  std::vector<net::Example> examples;
  for (const JsonField& item : input.is<Json::Array>() ? input.items() : std::vector{input}) {
    if (item.is<Json::Array>() || item.is<int64_t>())
      item.refuse("must be a string: tokens of another tokenizer would mean nothing here");
    examples.push_back({.name = fmt::format("input[{}]", examples.size()),
                        .content = takes_images ? picture_of(item) : item.string(),
                        .holds_picture = takes_images});
  }
  const bool may_cut = body["truncate"].boolean_or(false);
  Json::Array data;
  size_t tokens = 0;
  meter::Charge charge(&energy_.meter, node == model_.graph.features ? "embed" : "classify");
  session_.run(examples, {&node, 1}, [&](const net::Session::Result& result) {
    if (!result.problem.empty()) fail("{}: {}", result.example.name, result.problem);
    if (result.cut && !may_cut)
      fail("{} has more than the model's {} tokens; shorten it, or set truncate to true", result.example.name,
           model_.most_tokens());
    tokens += result.tokens;
    Json::Object entry = {{"index", data.size()}};
    describe(result.outputs[0], entry);
    data.emplace_back(std::move(entry));
  });
  const Json::Object usage = {
      {"prompt_tokens", tokens}, {"total_tokens", tokens}, {"energy", energy_.describe(charge.stop())}};
  Json::Object reply = {{"object", "list"}, {"model", name}, {"usage", usage}};
  reply.emplace_back("data", std::move(data));
  return reply;
}

Json NetService::embed(const Request& request) {
  const std::string text = request.read_body();
  const std::lock_guard lock(turn_);
  const Json json = Json::parse(text, "the request");
  const JsonField body(json, "the request");
  const auto width = static_cast<int64_t>(model_.graph.shape_of(model_.graph.features).channels);
  body["dimensions"].integer_or(width, width, width);
  const std::string format = body["encoding_format"].string_or("float");
  if (format != "float" && format != "base64") body["encoding_format"].refuse("must be float or base64");
  return run(body, model_.graph.features, [&](std::span<const float> vector, Json::Object& entry) {
    entry.emplace_back("object", "embedding");
    entry.emplace_back("embedding", format == "float" ? Json(Json::Array(vector.begin(), vector.end()))
                                                      : to_base64(std::as_bytes(vector)));
  });
}

Json NetService::classify(const Request& request) {
  const std::string text = request.read_body();
  const std::lock_guard lock(turn_);
  const Json json = Json::parse(text, "the request");
  const JsonField body(json, "the request");
  const size_t top = body["top"].integer_or(1, 1, 100);
  return run(body, model_.graph.nodes.size() - 1, [&](std::span<const float> logits, Json::Object& entry) {
    Json::Array listed = net::likeliest_labels_json(model_.config, logits, top);
    for (const char* key : {"label", "score"}) entry.emplace_back(key, *listed[0].find(key));
    entry.emplace_back("top", std::move(listed));
  });
}

}  // namespace zubda::server
