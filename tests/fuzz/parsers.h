#pragma once

#include <map>

#include "support/scratch_folder.h"

// Each takes any bytes through one parser, and through what uses its result. It may throw an Error; anything
// else is a finding. Where an input has several parts, a NUL lies between them.
namespace zubda::fuzz {

void read_safetensors(std::string_view bytes);
void read_pytorch(std::string_view bytes);
void read_onnx(std::string_view bytes);
void read_picture(std::string_view bytes);
void read_packed(std::string_view bytes);
void read_gguf(std::string_view bytes);
void read_config(std::string_view bytes);
void read_trace(std::string_view bytes);
void read_tokenizer(std::string_view bytes);
void read_template(std::string_view bytes);
void read_schema(std::string_view bytes);
void read_table(std::string_view bytes);
void read_labels(std::string_view bytes);
void read_log(std::string_view bytes);
void read_request(std::string_view bytes);

/// Whether the parser accepted the bytes.
inline bool run_parser(const std::string& name, std::string_view bytes) {
  static const std::map<std::string, void (*)(std::string_view)> parsers = {{"safetensors", read_safetensors},
                                                                            {"packed", read_packed},
                                                                            {"configs", read_config},
                                                                            {"traces", read_trace},
                                                                            {"tokenizers", read_tokenizer},
                                                                            {"templates", read_template},
                                                                            {"schemas", read_schema},
                                                                            {"tables", read_table},
                                                                            {"labels", read_labels},
                                                                            {"logs", read_log},
                                                                            {"requests", read_request},
                                                                            {"gguf", read_gguf},
                                                                            {"pytorch", read_pytorch},
                                                                            {"pictures", read_picture},
                                                                            {"onnx", read_onnx}};
  try {
    parsers.at(name)(bytes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

inline const testing::ScratchFolder& scratch() {
  static const testing::ScratchFolder folder;
  return folder;
}

inline std::string setting(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr) throw std::logic_error(std::string(variable) + " is not set; see scripts/fuzz");
  return value;
}

/// One of the tiny models that fuzz_seeds.py writes.
inline Path model(std::string_view name) { return Path(setting("ZUBDA_FUZZ_MODELS")) / name; }

/// Removes the first part of `bytes`, and gives it.
inline std::string_view take_part(std::string_view& bytes) {
  const std::string_view part = bytes.substr(0, bytes.find('\0'));
  bytes.remove_prefix(std::min(part.size() + 1, bytes.size()));
  return part;
}

}  // namespace zubda::fuzz
