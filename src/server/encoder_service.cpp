#include "server/encoder_service.h"

#include <openssl/evp.h>

#include "base/error.h"
#include "base/float16.h"
#include "base/progress.h"
#include "encoders/running/labels.h"
#include "meter/charge.h"
#include "server/json_body.h"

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

EncoderService::EncoderService(std::string model_name, encoders::Model model, Runtime& runtime,
                               const encoders::SessionOptions& options, const EnergyAccount& energy)
    : name(std::move(model_name)),
      model_(std::move(model)),
      session_(runtime, {&model_}, options),
      energy_(energy) {}

EncoderService::Inputs EncoderService::read_inputs(const RequestFields& body) const {
  body.pass_over_sampling();
  body.allow_only("add_special_tokens", true);
  const JsonField input = body["input"];
  if (input.is<Json::Array>() && (input.array().empty() || input.array().size() > kMaxInputs))
    input.refuse(fmt::format("must have from 1 to {} items", kMaxInputs));
  input.json();
  const bool takes_images = model_.graph.takes_images();
  Inputs inputs = {{}, body["truncate"].boolean_or(false)};
  for (const JsonField& item : input.one_or_many()) {
    if (item.is<Json::Array>() || item.is<int64_t>())
      item.refuse("must be a string: tokens of another tokenizer would mean nothing here");
    inputs.examples.push_back({.name = fmt::format("input[{}]", inputs.examples.size()),
                               .content = takes_images ? picture_of(item) : item.string(),
                               .holds_picture = takes_images});
  }
  if (const JsonField pair = body["text_pair"]; pair.present()) {
    const std::vector<JsonField> seconds = pair.one_or_many();
    if (takes_images) pair.refuse("is for texts, but this model takes pictures");
    if (seconds.size() != inputs.examples.size())
      pair.refuse(fmt::format("must have one text for each input, which is {}", inputs.examples.size()));
    for (size_t index = 0; index < seconds.size(); ++index)
      inputs.examples[index].text_pair = seconds[index].string();
  }
  return inputs;
}

bool EncoderService::passes_probe() try {
  const HeapAccount::Scope within_the_sessions_plan(nullptr);
  return all_finite(session_.runner().run(model_.made_up_items(1, 2), model_.graph.nodes.size() - 1));
} catch (const Interrupted&) {
  throw;
} catch (const Error&) {
  return false;
}

bool EncoderService::is_broken() {
  if (!is_broken_) return false;
  const std::lock_guard turn(turns_);
  return is_broken_ = !passes_probe();
}

void EncoderService::report_failure(std::string_view cause) {
  const bool works = passes_probe();
  if (!is_broken_.exchange(!works))
    note("{}: {}", works ? "A request failed" : name + " cannot answer, and /health says so",
         printable(cause));
  throw StatusError(500, "the model failed; the server's log has the cause");
}

void EncoderService::run_batch(std::span<const encoders::Example> examples, size_t node,
                               FunctionRef<void(const encoders::Session::Result&)> receive) {
  const HeapAccount::Scope within_the_sessions_plan(nullptr);
  try {
    session_.run(examples, {&node, 1}, [&](const encoders::Session::Result& result) {
      if (result.model_failed) throw Error(result.problem);
      receive(result);
      is_broken_ = false;
    });
  } catch (const StatusError&) {
    throw;
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    report_failure(error.what());
  }
}

Response EncoderService::run(const Inputs& inputs, size_t node, Describe describe) {
  const size_t count = inputs.examples.size();
  const size_t width = model_.width_of(node);
  const auto outputs = std::make_shared<std::vector<float>>();  // [inputs][width]
  outputs->reserve(count * width);
  size_t tokens = 0;
  double joules = 0;
  for (std::span<const encoders::Example> left = inputs.examples; !left.empty();) {
    const std::lock_guard turn(turns_);
    const std::span<const encoders::Example> batch =
        left.first(std::min(left.size(), session_.runner().batch()));
    left = left.subspan(batch.size());
    meter::Charge charge(&energy_.meter, node == model_.graph.features ? "embed" : "classify");
    run_batch(batch, node, [&](const encoders::Session::Result& result) {
      if (!result.problem.empty()) throw StatusError(400, result.example.name + ": " + result.problem);
      if (result.cut && !inputs.may_cut)
        throw StatusError(
            400, fmt::format("{} has more than the model's {} tokens; shorten it, or set truncate to true",
                             result.example.name, model_.most_tokens()));
      tokens += result.tokens;
      outputs->insert(outputs->end(), result.outputs[0].begin(), result.outputs[0].end());
    });
    joules += charge.stop();
    if (node == model_.graph.features) embedded_ += batch.size();
  }
  const Json::Object usage = {
      {"prompt_tokens", tokens}, {"total_tokens", tokens}, {"energy", energy_.describe(joules)}};
  const Json data = Json::generated(count, [outputs, width, describe = std::move(describe)](size_t index) {
    Json::Object entry = {{"index", index}};
    describe(std::span(*outputs).subspan(index * width, width), entry);
    return entry;
  });
  return json_response(Json::Object{{"object", "list"}, {"model", name}, {"usage", usage}, {"data", data}});
}

Response EncoderService::embed(const Request& request) {
  Inputs inputs;
  std::string format;
  read_json(request, [&](const RequestFields& body) {
    const auto width = static_cast<int64_t>(model_.width_of(model_.graph.features));
    body["dimensions"].integer_or(width, width, width);
    for (const char* key : {"normalize", "normalize_embeddings"})
      body.allow_only(key, model_.config.unit_length);
    body.allow_only("embd_normalize", model_.config.unit_length ? 2 : -1);
    format = body["encoding_format"].string_or("float");
    if (format != "float" && format != "base64") body["encoding_format"].refuse("must be float or base64");
    inputs = read_inputs(body);
  });
  return run(inputs, model_.graph.features, [format](std::span<const float> vector, Json::Object& entry) {
    entry.emplace_back("object", "embedding");
    entry.emplace_back("embedding", format == "float" ? Json(Json::Array(vector.begin(), vector.end()))
                                                      : to_base64(std::as_bytes(vector)));
  });
}

Response EncoderService::classify(const Request& request) {
  Inputs inputs;
  size_t top = 1;
  read_json(request, [&](const RequestFields& body) {
    top = body.one_of({"top", "top_k"}).integer_or(1, 1, 100);
    inputs = read_inputs(body);
  });
  return run(inputs, model_.graph.nodes.size() - 1,
             [this, top](std::span<const float> logits, Json::Object& entry) {
               Json::Array listed = encoders::likeliest_labels_json(model_.config, logits, top);
               for (const char* key : {"label", "score"}) entry.emplace_back(key, *listed[0].find(key));
               entry.emplace_back("top", std::move(listed));
             });
}

}  // namespace zubda::server
