#pragma once

#include <future>
#include <list>

#include "server/exchange.h"
#include "server/models/tenant.h"
#include "server/request_queue.h"

namespace zubda::server {

/// The served models, in the memory that they share. The oldest request decides which are loaded: idle models
/// give way at once, and busy ones take no newer requests until there is room for it.
class Shelf {
 public:
  /// Keeps a model open, or an encoder loaded.
  using Lease = std::shared_ptr<Tenant>;

  /// `most_open` counts language models.
  Shelf(uint64_t bytes, size_t most_open, size_t most_answers)
      : bytes_(bytes), most_open_(most_open), reception_(most_answers) {}
  ~Shelf();

  /// Before any request. The result is for its state.
  StateRoom& add(std::unique_ptr<Tenant> tenant);
  std::vector<Tenant*> tenants() const;
  Reception& reception() { return reception_; }

  // For the connections' threads.
  /// Waits until the model is ready for a request.
  Lease lease(Tenant& tenant, const Request& request);
  /// Null unless it is loaded now. It does not count as a use.
  Lease peek(Tenant& tenant);
  /// Has it loaded, without a request to answer.
  void ask_for(Tenant& tenant);
  uint64_t loads() const { return loads_; }

  // For the engines' thread.
  /// Raises it to its next state at once. Errors are the caller's.
  void raise(Tenant& tenant);
  void lower(Tenant& tenant, Tenant::State to);
  /// One step of each model that has work, or a short wait.
  void work();
  /// Ends all requests with this error, and refuses later ones.
  void close(const std::string& error);

 private:
  struct Place final : StateRoom {
    Place(Shelf& owner, std::unique_ptr<Tenant> held) : shelf(owner), tenant(std::move(held)) {}
    uint64_t bytes() const override;
    bool grow() override { return shelf.free_some(*this); }

    Shelf& shelf;
    std::unique_ptr<Tenant> tenant;
    // Under the lock:
    std::list<Arrival> waiting;  ///< For a lease.
    size_t leases = 0;
    Arrival failed = {};  ///< When it last could not be loaded.
    Arrival asked = kNever;
    Arrival used = {};
    Arrival rose = {};  ///< It takes all who came before, so that rising is never in vain.
  };

  Place& place_of(const Tenant& tenant);
  Lease lend(Place& place);
  Arrival oldest_of(const Place& place) const;
  bool may_lend(const Place& place, Arrival arrival) const;
  uint64_t taken_by_others(const Place& place) const;
  /// Takes it down unless a request needs it as it is.
  bool try_lower(Place& place, Tenant::State to);
  bool free_some(const Place& wanting);
  bool find_opening();
  void begin_rising(Place& place);
  void end_rising();
  void note_risen(Place& place);

  const uint64_t bytes_;
  const size_t most_open_;
  Reception reception_;
  std::list<Place> places_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  /// When the oldest request came that lacks memory, and the oldest whose model cannot be opened.
  Arrival short_since_ = kNever;
  Arrival full_since_ = kNever;
  std::string closed_;
  std::atomic<uint64_t> loads_ = 0;
  // One model rises at a time.
  Place* rising_ = nullptr;
  uint64_t rising_bytes_ = 0;
  std::future<void> chore_;
};

}  // namespace zubda::server
