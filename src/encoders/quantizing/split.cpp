#include "encoders/quantizing/split.h"

#include <algorithm>
#include <random>
#include <set>

#include "base/checksum.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/progress.h"
#include "base/units.h"
#include "encoders/running/data.h"

namespace zubda::encoders {
namespace {

constexpr size_t kMostChecked = 2400;
constexpr size_t kMostCalibrating = 128;
/// All are held in memory, where a picture takes 150 KB or so.
constexpr size_t kMostPictures = 5000;
constexpr size_t kMostTexts = 50000;

uint64_t hash_of(const Item& item) {
  return checksum_of(item.ids.empty() ? std::as_bytes(std::span(item.pixels))
                                      : std::as_bytes(std::span(item.ids)));
}

std::vector<Item> prepare_all(const Model& model, std::span<const Example> examples, const Path& data,
                              ThreadPool& pool, uint64_t memory) {
  std::vector<Item> items(examples.size());
  Progress progress("Reading", examples.size(), Progress::Unit::kItems);
  pool.run(items.size(), [&](size_t index, size_t /*thread*/) {
    throw_if_interrupted();
    items[index] = model.prepare(examples[index], memory);
    progress.advance(1);
  });
  constexpr size_t kMostNamed = 20;
  size_t failed = 0;
  for (size_t index = 0; index < items.size(); ++index) {
    if (!items[index].problem.empty() && failed++ < kMostNamed)
      note(printable(fmt::format("{}: {}", examples[index].name, items[index].problem)));
  }
  if (failed != 0)
    fail("{} of {} cannot be used; mend or remove them{}", counted(failed, "example"), data.string(),
         failed > kMostNamed ? ". Only the first are named" : "");
  if (const size_t cut = std::ranges::count_if(items, &Item::cut); cut != 0)
    note("Cut {} to the model's {} tokens", counted(cut, "text"), model.most_tokens());
  return items;
}

}  // namespace

Split Split::of(const Model& model, const Path& data, ThreadPool& pool,
                FunctionRef<uint64_t(size_t items)> room_for) {
  std::vector<Example> examples = read_examples(data, model, {.labelled = true, .for_training = true});
  // Not std::shuffle, which differs between libraries.
  std::mt19937_64 random(1);
  for (size_t left = examples.size(); left > 1; --left)
    std::swap(examples[left - 1], examples[random() % left]);
  // Held-out examples come first, and those beyond the limit are dropped.
  const auto others = std::stable_partition(examples.begin(), examples.end(),
                                            [](const Example& example) { return example.held_out; });
  examples.erase(examples.begin() + std::min<ptrdiff_t>(others - examples.begin(), kMostChecked), others);
  std::stable_partition(examples.begin(), examples.end(),
                        [](const Example& example) { return !example.problem.empty(); });
  const size_t most = model.graph.takes_images() ? kMostPictures : kMostTexts;
  if (examples.size() > most)
    note("Taking {} of the {} examples, at random", with_commas(most), with_commas(examples.size()));
  examples.resize(std::min(examples.size(), most));
  std::vector<Item> items = prepare_all(model, examples, data, pool, room_for(examples.size()) / pool.size());

  Split split;
  std::vector<size_t> distinct;
  std::set<uint64_t> seen;
  for (size_t index = 0; index < items.size(); ++index) {
    const uint64_t chain[] = {split.fingerprint, hash_of(items[index]),
                              examples[index].label.value_or(SIZE_MAX)};
    split.fingerprint = checksum_of(std::as_bytes(std::span(chain)));
    if (seen.insert(chain[1]).second) distinct.push_back(index);
  }
  if (distinct.size() < kFewestItems)
    fail("{} has {}, but at least {} are needed, and hundreds to decide anything; give more", data.string(),
         counted(distinct.size(), "different example"), kFewestItems);
  if (distinct.size() < items.size())
    note("Leaving out {}", counted(items.size() - distinct.size(), "repeated example"));
  const size_t held_out =
      std::ranges::count_if(distinct, [&](size_t index) { return examples[index].held_out; });
  if (held_out != 0 && distinct.size() < held_out + 2)
    fail("{} has too few examples in its train folder; give more", data.string());
  const size_t checked = held_out != 0 ? held_out : std::min(distinct.size() * 3 / 5, kMostChecked);
  const size_t calibrating = std::min((distinct.size() - checked) / 2, kMostCalibrating);
  for (size_t place = 0; place < distinct.size(); ++place) {
    ItemSet& set = place < checked                 ? split.check
                   : place < checked + calibrating ? split.calibration
                                                   : split.training;
    set.items.push_back(std::move(items[distinct[place]]));
    if (const std::optional<size_t> label = examples[distinct[place]].label) set.labels.push_back(*label);
  }
  return split;
}

}  // namespace zubda::encoders
