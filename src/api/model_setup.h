#pragma once

#include "api/device_choice.h"
#include "api/runnable.h"
#include "engine/engine.h"

namespace zubda::api {

/// In the order of WeightForm and KvType.
inline const std::vector<std::string> kWeightNames = {"exact", "plain", "f16", "bf16", "q8", "q4", "exact12"};
inline const std::vector<std::string> kKvNames = {"f16", "f32", "q8"};

/// A model whose headers and config have been read, but not yet its weights.
struct OpenedModel {
  std::shared_ptr<const ModelSource> source;
  Path folder;
  ModelTensors tensors;
  DecoderConfig config;
};

/// The way from a model's name to the options of an engine that fits in its budget.
struct ModelSetup {
  /// Opens any device, and downloads the model if need be. Both happen once.
  const Path& locate(ModelKind kind = ModelKind::kAny);
  OpenedModel open();
  /// Settles the budget, and what the caller itself takes of it: what it holds now, and `more_bytes` later.
  void settle_memory(const OpenedModel& opened, uint64_t more_bytes = 0);
  /// After settle_memory(), for a caller with more to hold: what it has not yet used is not lent to weights.
  void keep_spare_bytes() { engine.spare_bytes = 0; }
  /// After settle_memory(), for a command that stands in for one with a tokenizer.
  void count_tokenizer(const OpenedModel& opened);
  /// Refuses a budget without room for a text or a schema that takes `bytes` before the model loads.
  void check_room_for_input(const OpenedModel& opened, uint64_t bytes);
  /// The least and the most of the budget that the engine could use.
  std::pair<uint64_t, uint64_t> engine_bytes(const OpenedModel& opened) const;
  /// Whatever a budget or the model has made the engine give up.
  void note_choices(const Engine& loaded, const OpenedModel& opened) const;

  std::string model;
  std::optional<Path> located;
  EngineOptions engine;
  DeviceChoice device;
  bool exact_requested = false;
  bool needs_tokenizer = true;
};

}  // namespace zubda::api
