#include "text/chat/tekken_template.h"

#include "text/tokenizer/rank_files.h"

namespace zubda {
namespace {

// Before version 11 it shows no tools, so ToolStyle writes them into the messages.
constexpr std::string_view kTekkenTemplate = R"(
{%- set ns = namespace(first=none, last=none, system='') %}
{%- for m in messages %}
  {%- if m.role == 'user' and (loop.first or loop.previtem.role != 'user') %}
    {%- set ns.first = loop.index0 if ns.first is none else ns.first %}
    {%- set ns.last = loop.index0 %}
  {%- elif m.role == 'system' and version < 7 and m.content %}
    {%- set ns.system = ns.system + m.content + '\n\n' %}
  {%- endif %}
{%- endfor %}
{%- if ns.last is none %}{{ raise_exception('The chat needs a message from the user.') }}{% endif %}
{{- '<s>' }}
{%- for m in messages %}
  {%- set goes_on = not loop.last and loop.nextitem.role == m.role %}
  {%- if m.role == 'system' and version >= 7 %}
    {{- '[SYSTEM_PROMPT]' + m.content + '[/SYSTEM_PROMPT]' }}
  {%- elif m.role == 'user' %}
    {%- if tools and version >= 11 and loop.index0 == (ns.last if version == 11 else ns.first) %}
      {{- '[AVAILABLE_TOOLS]' + tools | tojson + '[/AVAILABLE_TOOLS]' }}
    {%- endif %}
    {{- '[INST]' if loop.first or loop.previtem.role != 'user' }}
    {{- ns.system if loop.index0 == ns.last }}
    {{- m.content + ('\n\n' if goes_on else '[/INST]') }}
  {%- elif m.role == 'assistant' %}
    {{- '[THINK]' + m.reasoning_content + '[/THINK]' if m.reasoning_content and thinks }}
    {{- m.content if goes_on else m.content.rstrip(' ') }}
    {%- for call in m.tool_calls if version >= 11 %}
      {{- '[TOOL_CALLS]' + call.function.name }}
      {{- '[CALL_ID]' + call.id if version == 11 }}
      {{- '[ARGS]' + call.function.arguments | tojson }}
    {%- endfor %}
    {{- '\n\n' if goes_on else '</s>' }}
  {%- elif m.role == 'tool' and version >= 11 %}
    {{- '[TOOL_RESULTS]' }}
    {{- m.tool_call_id + '[TOOL_CONTENT]' if version == 11 }}
    {{- m.content + '[/TOOL_RESULTS]' }}
  {%- endif %}
{%- endfor %})";

}  // namespace

std::optional<std::string> tekken_template(const ModelSource& source) {
  const JsonField file = source.json(tokenization::kTekkenFile);
  const std::string version = file["config"]["version"].string_or("");
  if (version != "v3" && version != "v7" && version != "v11" && version != "v13") return std::nullopt;
  bool thinks = false;
  for (const JsonField& token : file["special_tokens"].one_or_many())
    thinks |= token["token_str"].string_or("") == "[THINK]";
  return "{% set version = " + version.substr(1) + " %}{% set thinks = " + (thinks ? "true" : "false") +
         " %}" + std::string(kTekkenTemplate);
}

}  // namespace zubda
