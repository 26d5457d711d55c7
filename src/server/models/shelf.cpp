#include "server/models/shelf.h"

#include "base/error.h"
#include "base/interrupt.h"
#include "base/progress.h"
#include "base/resources.h"

namespace zubda::server {
namespace {

using State = Tenant::State;

constexpr const char* kCannotLoad = "the model cannot be loaded; the server's log has the cause";

Arrival now() { return Arrival::clock::now(); }

}  // namespace

Shelf::~Shelf() {
  if (chore_.valid()) chore_.wait();
}

StateRoom& Shelf::add(std::unique_ptr<Tenant> tenant) {
  return places_.emplace_back(*this, std::move(tenant));
}

std::vector<Tenant*> Shelf::tenants() const {
  std::vector<Tenant*> all;
  for (const Place& place : places_) all.push_back(place.tenant.get());
  return all;
}

Shelf::Place& Shelf::place_of(const Tenant& tenant) {
  return *std::ranges::find(places_, &tenant, [](const Place& place) { return place.tenant.get(); });
}

bool Shelf::may_lend(const Place& place, Arrival arrival) const {
  const Tenant& tenant = *place.tenant;
  // A language model's requests may wait in its queue, where their clients hear from them.
  return tenant.is_pinned ||
         (tenant.state != State::kClosed &&
          arrival <= std::max(place.rose, tenant.opens_first() ? full_since_ : short_since_));
}

Shelf::Lease Shelf::lend(Place& place) {
  // The count follows the allocation, which may be refused.
  const auto counted = std::make_shared<bool>(false);
  Lease lease(place.tenant.get(), [this, &place, counted](Tenant*) {
    if (!*counted) return;
    const std::lock_guard lock(mutex_);
    if (--place.leases == 0) reception_.ring();
  });
  *counted = true;
  ++place.leases;
  return lease;
}

Shelf::Lease Shelf::lease(Tenant& tenant, const Request& request) {
  Place& place = place_of(tenant);
  std::unique_lock lock(mutex_);
  const Arrival arrival = now();
  if (may_lend(place, arrival) && closed_.empty()) {
    place.used = arrival;
    return lend(place);
  }
  std::list<Arrival> own = {arrival};
  const auto turn = own.begin();
  reception_.enter(1);
  place.waiting.splice(place.waiting.end(), own);
  while (!may_lend(place, arrival) && closed_.empty() && place.failed < arrival && !request.is_gone()) {
    reception_.ring();
    changed_.wait_for(lock, std::chrono::milliseconds(50));
  }
  place.waiting.erase(turn);
  reception_.leave(1);
  if (!closed_.empty()) throw StatusError(503, closed_);
  if (place.failed >= arrival) throw StatusError(500, kCannotLoad);
  if (!may_lend(place, arrival)) throw Interrupted();
  place.used = now();
  return lend(place);
}

Shelf::Lease Shelf::peek(Tenant& tenant) {
  const std::lock_guard lock(mutex_);
  return tenant.state == State::kLoaded ? lend(place_of(tenant)) : nullptr;
}

void Shelf::ask_for(Tenant& tenant) {
  const std::lock_guard lock(mutex_);
  Place& place = place_of(tenant);
  if (tenant.state != State::kLoaded) place.asked = std::min(place.asked, now());
  reception_.ring();
}

Arrival Shelf::oldest_of(const Place& place) const {
  const std::lock_guard lock(mutex_);
  // Those whom a failure has answered may not have left yet. Another try for them could fail a later request.
  const bool waits =
      place.tenant->state == State::kClosed && !place.waiting.empty() && place.waiting.front() > place.failed;
  return std::min({place.tenant->oldest(), place.asked, waits ? place.waiting.front() : kNever});
}

uint64_t Shelf::taken_by_others(const Place& place) const {
  uint64_t bytes = rising_bytes_;
  for (const Place& other : places_) {
    if (&other != &place && other.tenant->state == State::kLoaded && !other.tenant->is_pinned)
      bytes += other.tenant->held_bytes();
  }
  return bytes;
}

// Each model has been planned as if it were alone.
uint64_t Shelf::Place::bytes() const {
  const uint64_t taken = shelf.taken_by_others(*this);
  return taken == 0 ? UINT64_MAX : shelf.bytes_ - std::min(shelf.bytes_, taken);
}

void Shelf::lower(Tenant& tenant, State to) {
  {
    const std::lock_guard lock(mutex_);
    tenant.state = to;
  }
  tenant.sink(to);
  release_freed_memory();
}

bool Shelf::try_lower(Place& place, State to) {
  Tenant& tenant = *place.tenant;
  {
    const std::lock_guard lock(mutex_);
    if (to == State::kClosed) {
      if (place.leases != 0 || (!place.waiting.empty() && may_lend(place, place.waiting.front())))
        return false;
      tenant.poll(std::max(place.rose, short_since_));
      if (tenant.oldest() != kNever || place.asked != kNever) return false;
    }
    tenant.state = to;
  }
  lower(tenant, to);
  return true;
}

bool Shelf::free_some(const Place& wanting) {
  std::vector<Place*> idle;
  for (Place& place : places_) {
    const Tenant& tenant = *place.tenant;
    if (&place != &wanting && tenant.state == State::kLoaded && !tenant.is_pinned && !tenant.has_work())
      idle.push_back(&place);
  }
  {
    const std::lock_guard lock(mutex_);
    std::ranges::sort(idle, {}, &Place::used);
  }
  for (Place* place : idle) {
    if (place->tenant->forget() ||
        try_lower(*place, place->tenant->opens_first() ? State::kOpen : State::kClosed))
      return true;
  }
  return std::ranges::any_of(places_, [&](Place& busy) {
    return &busy != &wanting && busy.tenant->state == State::kLoaded && busy.tenant->forget();
  });
}

bool Shelf::find_opening() {
  std::vector<Place*> open;
  for (Place& place : places_) {
    if (place.tenant->opens_first() && place.tenant->state != State::kClosed) open.push_back(&place);
  }
  if (open.size() < most_open_) return true;
  {
    const std::lock_guard lock(mutex_);
    std::ranges::sort(open, {},
                      [](const Place* place) { return std::pair(place->tenant->state, place->used); });
  }
  return std::ranges::any_of(open, [&](Place* place) { return try_lower(*place, State::kClosed); });
}

void Shelf::note_risen(Place& place) {
  Tenant& tenant = *place.tenant;
  tenant.settle();
  release_freed_memory();
  const std::lock_guard lock(mutex_);
  tenant.state = tenant.state == State::kClosed && tenant.opens_first() ? State::kOpen : State::kLoaded;
  place.rose = place.used = now();
  if (tenant.state == State::kLoaded) {
    place.asked = kNever;
    ++loads_;
  }
  changed_.notify_all();
}

void Shelf::raise(Tenant& tenant) {
  tenant.rise();
  note_risen(place_of(tenant));
}

void Shelf::begin_rising(Place& place) {
  // Where no other model could work meanwhile, it stays on this thread, which a device and a disk's queue
  // need.
  const bool is_alone = taken_by_others(place) == 0;
  rising_ = &place;
  rising_bytes_ = place.tenant->bytes_to_rise();
  chore_ =
      std::async(is_alone ? std::launch::deferred : std::launch::async, [&place] { place.tenant->rise(); });
  if (is_alone) end_rising();
}

void Shelf::end_rising() {
  Place& place = *std::exchange(rising_, nullptr);
  rising_bytes_ = 0;
  try {
    chore_.get();
    note_risen(place);
  } catch (const Interrupted&) {
    throw;
  } catch (const std::exception& error) {
    note("{} cannot be loaded: {}", place.tenant->name, printable(error.what()));
    place.tenant->fail(kCannotLoad, false);
    lower(*place.tenant, place.tenant->state);
    const std::lock_guard lock(mutex_);
    place.failed = now();
    place.asked = kNever;
    changed_.notify_all();
  }
}

void Shelf::work() {
  if (rising_ != nullptr && chore_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    end_rising();
  std::vector<std::pair<Arrival, Place*>> wanted;
  for (Place& place : places_) {
    place.tenant->poll(std::max(place.rose, short_since_));
    place.tenant->check();
    if (const Arrival oldest = oldest_of(place); oldest != kNever) wanted.emplace_back(oldest, &place);
  }
  std::ranges::sort(wanted);

  Arrival short_since = kNever;
  Arrival full_since = kNever;
  std::vector<Place*> starved;
  bool has_worked = false;
  for (const auto& [oldest, place] : wanted) {
    Tenant& tenant = *place->tenant;
    if (tenant.state == State::kLoaded) {
      if (!tenant.has_work()) continue;
      if (tenant.step()) {
        has_worked = true;
      } else {
        starved.push_back(place);
        short_since = std::min(short_since, oldest);
      }
      continue;
    }
    if (rising_ != nullptr || short_since != kNever) continue;
    if (tenant.state == State::kClosed && tenant.opens_first() && !find_opening()) {
      full_since = std::min(full_since, oldest);
      continue;
    }
    while (tenant.bytes_to_rise() > place->bytes() && short_since == kNever) {
      if (!free_some(*place)) short_since = oldest;
    }
    if (short_since != kNever) continue;
    begin_rising(*place);
    has_worked = true;
    break;  // What the models have to do may have changed meanwhile.
  }
  // Each waits for the other's memory, so the younger gives up its own.
  if (starved.size() > 1 && !has_worked) lower(*starved.back()->tenant, State::kOpen);
  {
    const std::lock_guard lock(mutex_);
    if (short_since > short_since_ || full_since > full_since_) changed_.notify_all();
    short_since_ = short_since;
    full_since_ = full_since;
  }
  if (!has_worked) reception_.wait();
}

void Shelf::close(const std::string& error) {
  {
    const std::lock_guard lock(mutex_);
    closed_ = error;
    changed_.notify_all();
  }
  for (Place& place : places_) place.tenant->fail(error, true);
}

}  // namespace zubda::server
