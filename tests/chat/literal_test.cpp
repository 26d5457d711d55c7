#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "chat/render.h"

namespace zubda::testing {
namespace {

// The prompt with its literal ranges in «».
std::string marked(const ChatPrompt& prompt) {
  std::string out;
  size_t at = 0;
  for (const ByteRange range : prompt.literal) {
    out += prompt.text.substr(at, range.begin - at) + "«" +
           prompt.text.substr(range.begin, range.end - range.begin) + "»";
    at = range.end;
  }
  return out + prompt.text.substr(at);
}

TEST(ChatLiteral, FollowsTheRequestThroughEveryOperation) {
  struct Case {
    const char* content;
    const char* expression;
    const char* expected;
  };
  for (const Case& c : std::initializer_list<Case>{
           {"<s>", "'<s>' + c + '</s>'", "<s>«<s>»</s>"},
           {"a", "c ~ c ~ 1 ~ c", "«aa»1«a»"},
           {"", "'<' + c + '>'", "<>"},
           {"éa", "('<' + c + '>')[:2]", "<«é»"},
           {"éa", "('<' + c)[::-1]", "«aé»<"},
           {"ab", "(c + '>')[-2]", "«b»"},
           {" a ", "(' <' + c)|trim", "<« a»"},
           {"a,b", "c.split(',')|join('|')", "«a»|«b»"},
           {"a b", "c.split()|reverse|join", "«ba»"},
           {"a,b", "c.partition(',')|join", "«a,b»"},
           {"a,b", "c.replace(',', '<s>')", "«a»<s>«b»"},
           {"a", "'<x>'|replace('x', c)", "<«a»>"},
           {"a\"\n", "{'k': c}|tojson", R"({"k": "«a\"\n»"})"},
           {"a\n", "[c, 'b']", "['«a\\n»', 'b']"},
           {"a", "'<%s>'|format(c)", "<«a»>"},
           {"a", "'<{}>'.format(c)", "<«a»>"},
           {"ßa", "('x' + c)|upper", "X«SSA»"},
           {"a\nb", "c|indent(1)", "«a\n» «b»"},
           {"a", "(c + '-') * 2", "«a»-«a»-"},
           {"<", "'<'|safe + c", "<«&lt;»"},
           {"<s>", "strftime_now(c + '%%')", "«<s>»%"},
           {"a", "(c + '1', c + '2', c)|join", "«a»1«a»2«a»"},
       }) {
    const std::string source = fmt::format("{{% set c = messages[0].content %}}{{{{ {} }}}}", c.expression);
    EXPECT_EQ(marked(render(source, user_says(c.content))), c.expected) << c.expression;
  }
}

TEST(ChatLiteral, SurvivesMacrosAndCapturedBlocks) {
  EXPECT_EQ(marked(render("{% macro m(x) %}({{ x }}){% endmacro %}{% set s %}[{{ m(messages[0].content) }}]"
                          "{% endset %}{% generation %}{{ s }}{% endgeneration %}")),
            "[(«hi»)]");
}

TEST(ChatLiteral, OnlyKnownRolesMayFormSpecialTokens) {
  const ChatRequest request{{message("user", "user"), message("end", "")}, {}, true, {}};
  EXPECT_EQ(
      marked(render("{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}", request)),
      "<|user|>«user»<|«end»|>");
}

TEST(ChatLiteral, CoversToolsAndVariablesWithTheirKeys) {
  ChatRequest request = user_says("");
  request.tools = Json::parse(R"([{"role": "user", "n": 1}])", "tools");
  request.variables = {{"note", "<s>"}};
  EXPECT_EQ(marked(render("{{ tools|tojson }}{{ note }}", request)),
            R"([{"«role»": "«user»", "«n»": 1}]«<s>»)");
}

TEST(ChatLiteral, ThreadsDoNotSeeEachOther) {
  const ChatTemplate chat =
      load_source("{% for i in range(2000) %}{{ '<' + messages[0].content }}{% endfor %}");
  std::array<std::string, 3> results;
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      threads.emplace_back([&, i] { results[i] = marked(chat.render(user_says(std::to_string(i)))); });
    }
  }
  for (size_t i = 0; i < results.size(); ++i)
    EXPECT_EQ(results[i], marked(chat.render(user_says(std::to_string(i)))));
}

}  // namespace
}  // namespace zubda::testing
