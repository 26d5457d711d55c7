#pragma once

#include "base/json.h"
#include "engine/engine.h"

// What the commands say of an engine.
namespace zubda::cli {

/// The flag that bounds an engine's context.
inline std::string_view budget_flag(const Engine& engine) {
  return engine.plan().device ? "--vram" : "--ram";
}

/// "exact weights, 11.21 bits each, 2.40 GB | peak memory 2.45 GB | avx2, 2 threads"
std::string describe(const Engine& engine);
/// " | disk 512 MB per token, 79% hit, 9.2 s waiting", or nothing if the weights do not stream.
std::string describe_traffic(const Engine& engine, const Traffic& traffic, size_t tokens);
void add_traffic(Json::Object& report, const Engine& engine, const Traffic& traffic, size_t tokens);
/// The facts of describe(), appended to `report`.
Json with_engine_facts(Json::Object report, const Engine& engine);

// For one process, these two give nothing.
/// Lines that each begin with a line feed.
std::string describe_ranks(const Engine& engine);
void add_ranks(Json::Object& report, const Engine& engine);

}  // namespace zubda::cli
