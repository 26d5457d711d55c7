#include <algorithm>

#include "server/dialects/choices.h"
#include "text/tokenizer/unicode.h"

namespace zubda::server {
namespace {

constexpr size_t kUsualMaxTokens = 16;

size_t characters_in(std::string_view text) {
  return text.size() - std::ranges::count_if(text, tokenization::is_continuation_byte);
}

class CompletionsDialect final : public ChoicesDialect {
 public:
  explicit CompletionsDialect(const Tokenizer& vocabulary)
      : ChoicesDialect(vocabulary, "cmpl-", "text_completion", "text_completion") {}

  void read(const RequestFields& body, CompletionRequest& completion) override {
    if (completion.options.max_tokens == SIZE_MAX) completion.options.max_tokens = kUsualMaxTokens;
    read_choices(body, completion);
    body.allow_only("add_special_tokens", true);
    has_logprobs_ = body["logprobs"].present();
    if (has_logprobs_) completion.options.top_logprobs = body["logprobs"].integer(0, kMaxTopLogprobs);
    const bool echoes = body["echo"].boolean_or(false);
    if (echoes && has_logprobs_)
      body["echo"].refuse("is not supported with logprobs; use zubda eval to score a text");

    const JsonField given = body["prompt"];
    const bool several =
        given.is<Json::Array>() && !given.array().empty() && given.array()[0].get_if<int64_t>() == nullptr;
    if (several && given.array().size() * completion.choices > kMaxChoices)
      given.refuse("times n must be at most " + std::to_string(kMaxChoices));
    for (const JsonField& prompt : several ? given.items() : std::vector{given}) {
      std::vector<TokenId> ids;
      for (const JsonField& id : prompt.is<Json::Array>() ? prompt.items() : std::vector<JsonField>())
        ids.push_back(static_cast<TokenId>(id.integer(0, static_cast<int64_t>(tokenizer.size()) - 1)));
      const std::string text = prompt.is<Json::Array>() ? tokenizer.decode(ids) : prompt.string();
      prompt.is<Json::Array>() ? completion.prompts.emplace_back(std::move(ids))
                               : completion.prompts.emplace_back(text);
      echoes_.insert(echoes_.end(), completion.choices, echoes ? text : "");
      offsets_.insert(offsets_.end(), completion.choices, characters_in(text));
    }
  }

 private:
  Json::Object describe(size_t index, const Choice& choice, bool /*streamed*/) override {
    std::vector<size_t> offsets;
    for (const TokenLogprobs& each : choice.logprobs) {
      offsets.push_back(offsets_[index]);
      offsets_[index] += characters_in(tokenizer.bytes_of(each.chosen.token));
    }
    const auto column = [&choice](auto cell) {
      return Json::generated(choice.logprobs.size(),
                             [&choice, cell](size_t row) { return cell(choice.logprobs[row]); });
    };
    const auto likeliest = [this](const TokenLogprobs& each) {
      Json::Object others;
      for (const Logprob& other : each.likeliest)
        others.emplace_back(token_text(other.token, tokenizer), other.log_probability);
      return others;
    };
    const Json::Object all = {
        {"tokens",
         column([this](const TokenLogprobs& each) { return token_text(each.chosen.token, tokenizer); })},
        {"token_logprobs", column([](const TokenLogprobs& each) { return each.chosen.log_probability; })},
        {"top_logprobs", column(likeliest)},
        {"text_offset", Json::generated(offsets.size(), [offsets](size_t row) { return offsets[row]; })}};
    return {{"text", std::exchange(echoes_[index], {}) + choice.parts.text},
            {"logprobs", has_logprobs_ ? all : Json()}};
  }

  bool has_logprobs_ = false;
  // By choice.
  std::vector<std::string> echoes_;
  std::vector<size_t> offsets_;
};

}  // namespace

std::unique_ptr<Dialect> make_completions_dialect(const Tokenizer& tokenizer) {
  return std::make_unique<CompletionsDialect>(tokenizer);
}

}  // namespace zubda::server
