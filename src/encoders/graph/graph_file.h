#pragma once

#include "base/file.h"
#include "encoders/graph/graph.h"

// A quantized graph as a safetensors file: see docs/file-format.md.
namespace zubda::encoders {

constexpr const char* kGraphChecksumKey = "zubda_checksum";

/// The caller syncs it.
void write_graph(const Graph& graph, const File& file);
uint64_t graph_file_bytes(const Graph& graph);
/// Checks the whole file. The graph keeps it open, and reads its matrices from it.
Graph read_graph(const Path& path);

}  // namespace zubda::encoders
