#pragma once

#include <vector>

#include "base/file.h"
#include "base/json.h"

namespace zubda {

/// What Ollama's store keeps of a Modelfile, beside the model's file.
struct Modelfile {
  std::string system;
  Json messages = Json::Array();
  Json parameters = Json::Object();
  bool has_template = false;
};

struct LocalModel {
  std::string name;  ///< As the program that downloaded it calls it.
  Path path;         ///< For open_source().
  Modelfile modelfile = {};
};

/// The whole downloads in the Hugging Face cache, and Ollama's and LM Studio's, the newest first. Some may be
/// of kinds that Zubda cannot run. It only looks at the disk.
std::vector<LocalModel> find_local_models();

}  // namespace zubda
