#pragma once

#include <condition_variable>
#include <mutex>

#include "engine/batcher.h"

namespace zubda::server {

/// Where the answers to one request arrive. Its requests are abandoned when it is closed, or the client goes.
class Mailbox {
 public:
  using Letter = std::pair<size_t, AnswerUpdate>;  ///< With the answer's number.

  /// What waits in it is charged to `memory`.
  Mailbox(std::function<bool()> is_gone, std::shared_ptr<HeapAccount> memory)
      : memory_(std::move(memory)), is_gone_(std::move(is_gone)) {}

  void deliver(size_t number, const AnswerUpdate& update);
  /// Waits for some. None if the client is gone, and std::bad_alloc if one found no room.
  std::vector<Letter> collect();
  bool is_abandoned();
  void close();

 private:
  std::shared_ptr<HeapAccount> memory_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<Letter> letters_;
  bool has_overflowed_ = false;
  std::function<bool()> is_gone_;  ///< Empty once it is closed.
};

struct EngineFigures {
  BatcherFigures batcher;
  Traffic traffic;
  std::optional<DeviceUse> device;
  uint64_t held_weight_bytes = 0;
};

/// Passes requests from the connections' threads to the one that runs the engine.
class Desk {
 public:
  /// `capacity` counts the answers that run and those that wait.
  Desk(Engine& engine, Batcher& batcher, size_t capacity);

  /// All or none: a 429 if there is no room.
  void submit(std::vector<AnswerRequest> requests);
  EngineFigures figures();
  bool is_broken() const { return batcher_.is_broken(); }

  // For the engine's thread.
  /// One step, or a short wait.
  void work();
  /// Ends all requests with this error, and refuses later ones.
  void close(const std::string& error);

 private:
  void take_arrivals();

  Engine& engine_;
  Batcher& batcher_;
  size_t capacity_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<AnswerRequest> arrivals_;
  EngineFigures figures_;
  std::string closed_;
  Stopwatch since_check_;
};

}  // namespace zubda::server
