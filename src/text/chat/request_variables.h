#pragma once

#include <map>
#include <string>

#include "text/chat/chat_template.h"
#include "text/chat/jinja/value.h"

namespace zubda {

struct RequestVariables {
  jinja::Dict values;
  size_t input_bytes = 0;  ///< About the request's size as JSON.
};

/// The variables that transformers would give a template, with the request's strings marked literal.
RequestVariables request_variables(const ChatRequest& request,
                                   const std::map<std::string, std::string>& special_tokens);

}  // namespace zubda
