#pragma once

#include "base/json.h"
#include "base/terminal.h"
#include "cli/command_line.h"

namespace zubda::cli {

inline void declare_model(Arguments& arguments, std::string& model) {
  arguments.required("MODEL", "", model, "A model folder, or a Hugging Face name: owner/name[@revision]");
}

inline void declare_json(Arguments& arguments, bool& json) {
  arguments.flag("--json", json, "Print one JSON object");
}

inline void print_json(const Json& object) { write_output(object.dump() + "\n"); }

}  // namespace zubda::cli
