#pragma once

#include "cli/common_arguments.h"
#include "engine/engine.h"

namespace zubda::cli {

/// A model whose headers and config have been read, but not yet its weights.
struct OpenedModel {
  Path folder;
  ModelTensors tensors;
  DecoderConfig config;
};

/// The arguments of every command that runs a model.
struct ModelArguments {
  void declare(Arguments& arguments, const std::string& context_help);
  /// Downloads the model if need be.
  OpenedModel open() const;
  std::unique_ptr<Engine> load(const OpenedModel& opened) const;

  std::string model;
  EngineOptions engine;
  bool exact_requested = false;
  bool json = false;
};

/// "exact weights, 11.21 bits each, 2.40 GB | peak memory 2.45 GB | avx2, 2 threads"
std::string describe(const Engine& engine);
/// The same facts, appended to `report`.
Json with_engine_facts(Json::Object report, const Engine& engine);

}  // namespace zubda::cli
