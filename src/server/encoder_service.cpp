#include "server/encoder_service.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/float16.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "encoders/running/labels.h"
#include "meter/charge.h"
#include "server/json_body.h"
#include "store/base64.h"

namespace zubda::server {
namespace {

constexpr size_t kMaxInputs = 2048;

}  // namespace

EncoderService::EncoderService(std::string model_name, encoders::Model model, Runtime& runtime,
                               const encoders::SessionOptions& options, const EnergyAccount& energy)
    : name(std::move(model_name)),
      model_(std::move(model)),
      session_(runtime, {&model_}, options),
      energy_(energy) {}

EncoderService::Inputs EncoderService::read_inputs(const RequestFields& body, const char* key) const {
  body.pass_over_sampling();
  body.allow_only("add_special_tokens", true);
  const JsonField input = body[key];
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

EncoderService::Outputs EncoderService::compute(const Inputs& inputs, size_t node) {
  const size_t count = inputs.examples.size();
  const size_t width = model_.width_of(node);
  const auto outputs = std::make_shared<std::vector<float>>();  // [inputs][width]
  outputs->reserve(count * width);
  size_t tokens = 0;
  double joules = 0;
  double busy_seconds = 0;
  const Stopwatch clock;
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
    busy_seconds += charge.seconds();
    if (node == model_.graph.features) *embedded_ += batch.size();
  }
  return {outputs, tokens, energy_.settle(name, {joules, busy_seconds, clock.seconds(), {}, tokens})};
}

Response EncoderService::run(const Inputs& inputs, size_t node, Describe describe) {
  const size_t count = inputs.examples.size();
  const size_t width = model_.width_of(node);
  const auto [values, tokens, energy] = compute(inputs, node);
  const Json::Object usage = {{"prompt_tokens", tokens}, {"total_tokens", tokens}, {"energy", energy}};
  const Json data =
      Json::generated(count, [outputs = values, width, describe = std::move(describe)](size_t index) {
        Json::Object entry = {{"index", index}};
        describe(std::span(*outputs).subspan(index * width, width), entry);
        return entry;
      });
  return json_response(Json::Object{{"object", "list"}, {"model", name}, {"usage", usage}, {"data", data}});
}

size_t EncoderService::read_dimensions(const RequestFields& body) const {
  const auto width = static_cast<int64_t>(model_.width_of(model_.graph.features));
  return body["dimensions"].integer_or(width, 1, width);
}

std::vector<float> EncoderService::shortened(std::span<const float> vector, size_t dimensions) const {
  std::vector<float> first(vector.begin(), vector.begin() + static_cast<ptrdiff_t>(dimensions));
  if (dimensions == vector.size() || !model_.config.unit_length) return first;
  const double length = std::sqrt(std::inner_product(first.begin(), first.end(), first.begin(), 0.0));
  for (float& value : first) value = static_cast<float>(value / std::max(length, 1e-12));
  return first;
}

EncoderService::Work EncoderService::embed_for_ollama(const RequestFields& body, bool is_single) {
  body.with({"options"});  // They say how to load a model.
  const size_t dimensions = read_dimensions(body);
  if (is_single) body["prompt"].string();
  Inputs inputs = read_inputs(body, is_single ? "prompt" : "input");
  inputs.may_cut = body["truncate"].boolean_or(true);
  return [this, inputs = std::move(inputs), dimensions, is_single] {
    return run_for_ollama(inputs, dimensions, is_single);
  };
}

Response EncoderService::run_for_ollama(const Inputs& inputs, size_t dimensions, bool is_single) {
  const Stopwatch clock;
  const Outputs outputs = compute(inputs, model_.graph.features);
  const auto vector_of = [this, dimensions, values = outputs.values](size_t index) -> Json {
    const size_t width = model_.width_of(model_.graph.features);
    const std::vector<float> vector = shortened(std::span(*values).subspan(index * width, width), dimensions);
    return Json::Array(vector.begin(), vector.end());
  };
  if (is_single) return json_response(Json::Object{{"embedding", vector_of(0)}});
  return json_response(Json::Object{{"model", name},
                                    {"embeddings", Json::generated(inputs.examples.size(), vector_of)},
                                    {"total_duration", static_cast<int64_t>(1e9 * clock.seconds())},
                                    {"load_duration", 0},
                                    {"prompt_eval_count", outputs.tokens},
                                    {"energy", outputs.energy}});
}

EncoderService::Work EncoderService::embed(const RequestFields& body) {
  const size_t dimensions = read_dimensions(body);
  for (const char* key : {"normalize", "normalize_embeddings"})
    body.allow_only(key, model_.config.unit_length);
  body.allow_only("embd_normalize", model_.config.unit_length ? 2 : -1);
  const std::string format = body["encoding_format"].string_or("float");
  if (format != "float" && format != "base64") body["encoding_format"].refuse("must be float or base64");
  const auto describe = [this, as_floats = format == "float", dimensions](std::span<const float> whole,
                                                                          Json::Object& entry) {
    const std::vector<float> vector = shortened(whole, dimensions);
    entry.emplace_back("object", "embedding");
    entry.emplace_back("embedding", as_floats ? Json(Json::Array(vector.begin(), vector.end()))
                                              : to_base64(std::as_bytes(std::span(vector))));
  };
  return
      [this, inputs = read_inputs(body), describe] { return run(inputs, model_.graph.features, describe); };
}

EncoderService::Work EncoderService::classify(const RequestFields& body) {
  const size_t top = body.one_of({"top", "top_k"}).integer_or(1, 1, 100);
  const auto describe = [this, top](std::span<const float> logits, Json::Object& entry) {
    Json::Array listed = encoders::likeliest_labels_json(model_.config, logits, top);
    for (const char* key : {"label", "score"}) entry.emplace_back(key, *listed[0].find(key));
    entry.emplace_back("top", std::move(listed));
  };
  return [this, inputs = read_inputs(body), describe] {
    return run(inputs, model_.graph.nodes.size() - 1, describe);
  };
}

EncoderService::Work EncoderService::rerank(const RequestFields& body) {
  require_reranker(model_, name);
  body.allow_only("max_chunks_per_doc", 1);
  const JsonField documents = body["documents"];
  if (documents.array().empty() || documents.array().size() > kMaxInputs)
    documents.refuse(fmt::format("must have from 1 to {} items", kMaxInputs));
  // Both services cut long documents unasked.
  Inputs inputs = {{}, body["truncate"].boolean_or(true)};
  for (const JsonField& document : documents.items()) {
    inputs.examples.push_back(
        {.name = fmt::format("documents[{}]", inputs.examples.size()),
         .content = body["query"].string(),
         .text_pair = (document.is<Json::Object>() ? document["text"] : document).string()});
  }
  const size_t top = body.one_of({"top_n", "top_k"}).integer_or(kMaxInputs, 1, INT32_MAX);
  return [this, inputs = std::move(inputs), top, echoes = body["return_documents"].boolean_or(false)] {
    const size_t node = model_.graph.nodes.size() - 1;
    const Outputs outputs = compute(inputs, node);
    const auto relevance = [&](size_t index) {
      return encoders::relevance_of(
          std::span(*outputs.values).subspan(index * model_.width_of(node), model_.width_of(node)));
    };
    std::vector<size_t> order(inputs.examples.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), relevance);
    Json::Array results;
    for (const size_t index : std::span(order).first(std::min(top, order.size()))) {
      Json::Object entry = {{"index", index},
                            {"relevance_score", encoders::relevance_score(relevance(index))}};
      if (echoes)
        entry.emplace_back("document", Json::Object{{"text", or_null(inputs.examples[index].text_pair)}});
      results.emplace_back(std::move(entry));
    }
    const Json::Object usage = {
        {"prompt_tokens", outputs.tokens}, {"total_tokens", outputs.tokens}, {"energy", outputs.energy}};
    return json_response(
        Json::Object{{"object", "list"}, {"model", name}, {"usage", usage}, {"results", std::move(results)}});
  };
}

}  // namespace zubda::server
