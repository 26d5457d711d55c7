#include "text/chat/call_forms.h"

#include <algorithm>

namespace zubda {
namespace {

using enum grammar::CallSyntax::Body;
using enum CallForm::Several;

// DeepSeek's bars are U+FF5C, and its spaces U+2581.
constexpr CallForm kCallForms[] = {
    {"Hermes", "<tool_call>\n", {}, "\n</tool_call>", kRepeated},
    {"Qwen3-Coder",
     "<tool_call>\n",
     {.body = kTags,
      .opens = "<function=",
      .name_closes = ">\n",
      .key_opens = "<parameter=",
      .key_closes = ">\n",
      .value_closes = "\n</parameter>\n",
      .closes = "</function>"},
     "\n</tool_call>",
     kRepeated},
    {"GLM",
     "<tool_call>",
     {.body = kTags,
      .name_closes = "\n",
      .key_opens = "<arg_key>",
      .key_closes = "</arg_key>\n<arg_value>",
      .value_closes = "</arg_value>\n",
      .closes = "</tool_call>"},
     "",
     kRepeated},
    {"Granite 3", "<|tool_call|>", {}, "", kListed},
    {"Mistral's list", "[TOOL_CALLS]", {}, "", kListed},
    {"Mistral",
     "[TOOL_CALLS]",
     {.body = kJson, .id_opens = "[CALL_ID]", .name_closes = "[ARGS]"},
     "",
     kRepeated},
    {"DeepSeek-V3",
     "<｜tool▁calls▁begin｜>",
     {.body = kJson,
      .opens = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
      .name_closes = "\n```json\n",
      .closes = "\n```<｜tool▁call▁end｜>"},
     "<｜tool▁calls▁end｜>",
     kInARow},
    {"DeepSeek-V3.1",
     "<｜tool▁calls▁begin｜>",
     {.body = kJson,
      .opens = "<｜tool▁call▁begin｜>",
      .name_closes = "<｜tool▁sep｜>",
      .closes = "<｜tool▁call▁end｜>"},
     "<｜tool▁calls▁end｜>",
     kInARow},
    {"Kimi K2",
     "<|tool_calls_section_begin|>",
     {.body = kJson,
      .opens = "<|tool_call_begin|>functions.",
      .id_opens = ":",
      .name_closes = "<|tool_call_argument_begin|>",
      .closes = "<|tool_call_end|>"},
     "<|tool_calls_section_end|>",
     kInARow},
    {"Nemotron", "<TOOLCALL>", {}, "</TOOLCALL>", kListed},
    {"Apriel", "<tool_calls>", {}, "</tool_calls>", kListed},
    {"GigaChat", "<|function_call|>", {}, "", kRepeated},
    {"Functionary",
     "<function=",
     {.body = kJson, .name_closes = ">", .closes = "</function>"},
     "",
     kRepeated},
    {"Llama 3", "<|python_tag|>", {.arguments_key = "parameters"}, "", kInARow, true},
    {"plain JSON", "", {}, "", kInARow, true},
};

}  // namespace

bool CallForm::has(std::string_view token) const {
  const std::string_view parts[] = {opening,           call.opens,     call.id_opens,
                                    call.name_closes,  call.key_opens, call.key_closes,
                                    call.value_closes, call.closes,    closing};
  return std::ranges::any_of(parts, [&](std::string_view part) { return part.find(token) != part.npos; });
}

std::span<const CallForm> call_forms() { return kCallForms; }

}  // namespace zubda
