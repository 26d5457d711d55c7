#pragma once

#include <deque>

#include "engine/prefix_cache.h"
#include "engine/speculation.h"

namespace zubda {

/// What one answer has gained in a step.
struct AnswerUpdate {
  std::string text;
  std::vector<TokenChances> chances;
  size_t tokens = 0;  ///< These three are totals.
  size_t cached_tokens = 0;
  double joules = 0;
  std::optional<Finish> finish = {};
  std::string stop_string = {};
  std::string error = {};     ///< Ends it too.
  bool is_own_fault = false;  ///< Whether that lies in the request.
};

struct AnswerRequest {
  std::vector<TokenId> prompt;  ///< It fits the context.
  GenerationOptions options;
  std::function<void(AnswerUpdate)> deliver;
  /// Asked before each step.
  std::function<bool()> is_abandoned;
};

struct BatcherFigures {
  size_t waiting = 0;
  size_t running = 0;
  size_t pages_in_use = 0;
  size_t page_capacity = 0;
  size_t kept_tokens = 0;
  // Totals.
  uint64_t steps = 0;
  uint64_t prefilled_tokens = 0;
  uint64_t cached_tokens = 0;
  uint64_t generated_tokens = 0;
  uint64_t guessed_tokens = 0;
  uint64_t preemptions = 0;
  uint64_t abandoned = 0;
};

/// Writes many answers at once. Each step takes a token of every answer under way and a piece of every
/// prompt. Where the KV cache runs short, the youngest request gives up its pages, and is read again later.
class Batcher {
 public:
  /// `speculator` and `meter` may be null. A request that runs alone uses the first.
  Batcher(Engine& engine, const Tokenizer& tokenizer, size_t places, Speculator* speculator, Meter* meter);

  void add(AnswerRequest request) { waiting_.push_back(std::make_unique<Job>(Job{std::move(request)})); }
  bool is_idle() const { return waiting_.empty() && running_.empty(); }
  void step();
  /// Ends every request with this error.
  void fail_all(const std::string& error);
  BatcherFigures figures() const;

 private:
  struct Job {
    std::span<const TokenId> history() const { return answer ? answer->history() : request.prompt; }
    size_t unread() const { return history().size() - sequence->length(); }

    AnswerRequest request;
    std::unique_ptr<Answer> answer = {};
    std::unique_ptr<Sequence> sequence = {};  ///< While it runs.
    AnswerUpdate state = {};
    size_t share = 0;  ///< Of this step's tokens.
  };

  void retire_ended();
  void admit();
  enum class Start { kDone, kAfterPrefix, kAfterPages };
  Start start(Job& job);
  void share_out();
  bool has_room(size_t pages);
  void make_room();
  void run_together();

  Engine& engine_;
  const Tokenizer& tokenizer_;
  size_t places_;
  Speculator* speculator_;
  Meter* meter_;
  PrefixCache cache_;
  std::deque<std::unique_ptr<Job>> waiting_;
  std::vector<std::unique_ptr<Job>> running_;  ///< The oldest first.
  BatcherFigures figures_;
};

}  // namespace zubda
