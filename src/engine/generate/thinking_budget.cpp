#include "engine/generate/thinking_budget.h"

#include <algorithm>

#include "base/words.h"
#include "text/chat/reply_parser.h"

namespace zubda {

ThinkingBudget::ThinkingBudget(const Tokenizer& tokenizer, std::span<const TokenId> prompt, size_t tokens)
    : tokenizer_(tokenizer),
      left_(tokens),
      closing_(tokenizer.encode(std::string(kThinkingCloses) + "\n\n")) {
  const std::string end = tokenizer.decode(prompt.last(std::min(prompt.size(), 2 * kThinkingOpens.size())),
                                           /*skip_special=*/false);
  stage_ = !trim(end).ends_with(kThinkingOpens) ? Stage::kStart
           : left_ == 0                         ? Stage::kClosing
                                                : Stage::kThinking;
}

std::optional<TokenId> ThinkingBudget::forced() const {
  return stage_ == Stage::kClosing ? std::optional(closing_.front()) : std::nullopt;
}

void ThinkingBudget::advance(TokenId token) {
  if (stage_ == Stage::kClosing) closing_.erase(closing_.begin());
  if (closing_.empty()) stage_ = Stage::kDone;
  if (stage_ == Stage::kClosing || stage_ == Stage::kDone) return;
  latest_ += tokenizer_.decode({&token, 1}, /*skip_special=*/false);
  if (stage_ == Stage::kStart) {
    if (trim(latest_).starts_with(kThinkingOpens)) {
      stage_ = Stage::kThinking;
    } else if (!kThinkingOpens.starts_with(trim(latest_))) {
      stage_ = Stage::kDone;
    }
  } else if (latest_.find(kThinkingCloses) != std::string::npos) {
    stage_ = Stage::kDone;
  } else {
    --left_;
    latest_.erase(0, latest_.size() - std::min(latest_.size(), kThinkingCloses.size()));
  }
  if (stage_ == Stage::kThinking && left_ == 0) stage_ = Stage::kClosing;
}

}  // namespace zubda
