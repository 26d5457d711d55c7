#include "server/language_service.h"

#include <ctime>

#include "base/error.h"
#include "engine/generate/generate.h"
#include "server/json_body.h"

namespace zubda::server {
namespace {

/// Mistral's template takes no other length.
constexpr size_t kCallIdLetters = 9;

template <typename Items>
void append(Items& to, const Items& more) {
  to.insert(to.end(), more.begin(), more.end());
}

/// One request, from its submission until its last answer ends or its client goes.
class Exchange {
 public:
  Exchange(Order order, const std::string& model, const Request& request, const EnergyAccount& energy)
      : reply{random_id(24), model, std::time(nullptr)},
        order_(std::move(order)),
        energy_(energy),
        outputs_(std::make_shared<OutputQueue>(request.is_gone, request.memory)) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { outputs_->close(); }

  void submit(RequestQueue& queue) {
    order_.parser.push(order_.start, false);
    std::vector<GenerationRequest> requests;
    for (const std::vector<TokenId>& prompt : order_.prompts) {
      reply.prompt_tokens += prompt.size();
      for (size_t choice = 0; choice < order_.choices; ++choice) {
        requests.push_back({prompt, order_.options,
                            [outputs = outputs_, number = requests.size()](const RequestOutput& update) {
                              outputs->deliver(number, update);
                            },
                            [outputs = outputs_] { return outputs->is_abandoned(); }});
        requests.back().options.sampling.seed += choice;
      }
    }
    reply.choices.resize(requests.size());
    answers_.assign(requests.size(), {order_.parser});
    queue.submit(std::move(requests));
  }

  /// False if the client has gone, or `tell` says so.
  bool follow(FunctionRef<bool(size_t choice, const Choice& news)> tell) {
    for (size_t unfinished = answers_.size(); unfinished != 0;) {
      const std::vector<OutputQueue::Output> collected = outputs_->collect();
      if (collected.empty()) return false;
      for (const auto& [number, update] : collected) {
        if (!update.error.empty()) throw StatusError(update.is_own_fault ? 400 : 500, update.error);
        const std::optional<Choice> news = take(number, update);
        if (news && !tell(number, *news)) return false;
        unfinished -= update.finish ? 1 : 0;
      }
    }
    reply.energy = energy_.describe(joules_);
    return true;
  }

  Reply reply;
  bool keeps_logprobs = true;

 private:
  struct Answer {
    ReplyParser parser;
    size_t tokens = 0;
    std::vector<TokenLogprobs> untold = {};
  };

  std::optional<Choice> take(size_t number, const RequestOutput& update) {
    Answer& answer = answers_[number];
    Choice& whole = reply.choices[number];
    Choice news = {answer.parser.push(update.text, update.finish.has_value()),
                   {},
                   {},
                   update.finish,
                   update.stop_string,
                   order_.options.language && update.finish == Finish::kStopString};
    if (order_.one_call && !news.parts.calls.empty()) news.parts.calls.resize(1);
    while (news.call_ids.size() < news.parts.calls.size()) news.call_ids.push_back(random_id(kCallIdLetters));
    append(answer.untold, update.logprobs);
    if (update.finish) {
      joules_ += update.joules;
      reply.cached_tokens += number % order_.choices == 0 ? update.cached_tokens : 0;
    }
    if (!update.finish && news.parts.text.empty() && news.parts.reasoning.empty()) return std::nullopt;

    const size_t tokens = update.tokens - std::exchange(answer.tokens, update.tokens);
    reply.tokens += tokens;
    reply.reasoning_tokens += news.parts.reasoning.empty() ? 0 : tokens;
    if (!order_.shows_reasoning) news.parts.reasoning.clear();
    news.logprobs = std::exchange(answer.untold, {});
    if (!news.parts.reasoning.empty() &&
        whole.parts.text.size() > (whole.rounds.empty() ? 0 : whole.rounds.back().second))
      whole.rounds.emplace_back(whole.parts.reasoning.size(), whole.parts.text.size());
    whole.parts.reasoning += news.parts.reasoning;
    whole.parts.text += news.parts.text;
    if (keeps_logprobs) append(whole.logprobs, news.logprobs);
    whole.breaks_schema = news.breaks_schema;
    std::tie(whole.parts.calls, whole.call_ids, whole.finish, whole.stop_string) =
        std::tie(news.parts.calls, news.call_ids, news.finish, news.stop_string);
    return news;
  }

  Order order_;
  const EnergyAccount& energy_;
  std::shared_ptr<OutputQueue> outputs_;
  std::vector<Answer> answers_;
  double joules_ = 0;
};

}  // namespace

CompletionRequest LanguageService::completion_of(const RequestFields& body, Dialect& dialect) const {
  CompletionRequest completion = prompter_.blank_request();
  completion.read_common(body, engine_.vocabulary());
  dialect.read(body, completion);
  body.refuse_unread();  // Before the costly part.
  return completion;
}

Response LanguageService::answer(const Request& request, MakeDialect make) {
  std::shared_ptr<Dialect> dialect;
  std::shared_ptr<Exchange> exchange;
  bool streams = false;
  read_json(request, [&](const RequestFields& body) {
    dialect = make(prompter_.tokenizer());
    CompletionRequest completion = completion_of(body, *dialect);
    streams = completion.streams;
    Order order = prompter_.order_for(std::move(completion));
    for (const std::vector<TokenId>& prompt : order.prompts) {
      check_prompt_length(prompt.size(), engine_.context(), engine_.decoder().config().max_positions);
      // Here, since it would fail a whole step.
      if (const size_t token = std::ranges::max(prompt); token >= engine_.vocabulary())
        fail("the prompt has the token {}, which the model's vocabulary lacks", token);
    }
    exchange = std::make_shared<Exchange>(std::move(order), name, request, energy_);
    exchange->keeps_logprobs = !streams || dialect->repeats_logprobs();
  });
  exchange->submit(queue_);
  if (!streams) {
    if (!exchange->follow([](size_t, const Choice&) { return true; })) throw Interrupted();
    return json_response(dialect->whole(exchange->reply), {dialect, exchange});
  }
  const auto stream = [exchange, dialect](const Send& send) {
    dialect->stream_to(send);
    dialect->opening(exchange->reply);
    const bool ended = exchange->follow([&](size_t choice, const Choice& news) {
      dialect->piece(exchange->reply, choice, news);
      return dialect->is_heard();
    });
    if (ended) dialect->closing(exchange->reply);
  };
  return {.type = "text/event-stream",
          .headers = {{"Cache-Control", "no-cache"}},
          .stream = stream,
          .stream_failure = [dialect](const StatusError& error) { dialect->failure(error); }};
}

Response LanguageService::count_tokens(const Request& request) {
  size_t count = 0;
  read_json(request, [&](const RequestFields& body) {
    count = prompter_.order_for(completion_of(body, *make_messages_dialect(prompter_.tokenizer())))
                .prompts[0]
                .size();
  });
  return {.body = Json(Json::Object{{"input_tokens", count}}).dump()};
}

Response LanguageService::tokenize(const Request& request) {
  const Tokenizer& tokenizer = prompter_.tokenizer();
  std::vector<TokenId> ids;
  read_json(request, [&](const RequestFields& body) {
    if (body["messages"].present()) {
      ids = std::move(prompter_.order_for(completion_of(body, *make_chat_dialect(tokenizer))).prompts[0]);
      return;
    }
    body.pass_over_sampling();
    const std::string& text = body.one_of({"content", "prompt"}).string();
    const ByteRange all = {0, text.size()};
    ids = tokenizer.encode(text, {&all, body["parse_special"].boolean_or(true) ? 0U : 1U});
    if (body.one_of({"add_special", "add_special_tokens"}).boolean_or(false))
      ids = tokenizer.add_special_tokens(std::move(ids));
  });
  const size_t count = ids.size();
  return json_response(Json::Object{
      {"tokens", Json::generated(count, [ids = std::move(ids)](size_t index) { return ids[index]; })},
      {"count", count},
      {"max_model_len", engine_.context()}});
}

}  // namespace zubda::server
