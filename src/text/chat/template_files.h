#pragma once

#include <map>
#include <string>

#include "store/model_source.h"

namespace zubda {

struct TemplateSource {
  std::string text;
  std::string origin;  ///< The file, and the field if it is JSON.
};

/// What a model holds for chat.
struct TemplateFiles {
  std::map<std::string, TemplateSource> templates;    ///< By name. A lone template is "default".
  std::map<std::string, std::string> special_tokens;  ///< bos_token and its kin.
};

/// Reads them with the precedence of transformers.
TemplateFiles read_template_files(const ModelSource& source);

}  // namespace zubda
