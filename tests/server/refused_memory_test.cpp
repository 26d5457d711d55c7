// Any allocation of a request may be refused, so each must leave the process sound.
#include <gtest/gtest.h>

#include <cstdlib>

#include "server/dialect.h"
#include "server/prompter.h"
#include "tokenizer/sample.h"

namespace {

/// The allocation that fails, counted down. 0 for none.
thread_local size_t countdown = 0;

}  // namespace

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return countdown != 0 && --countdown == 0 ? nullptr : std::malloc(std::max<size_t>(bytes, 1));
}
void* operator new(size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

namespace zubda::server {
namespace {

TEST(RefusedMemory, EndsOnlyTheRequest) {
  const testing::ScratchFolder folder;
  folder.write("chat_template.jinja",
               "{{ tools | tojson }}{{ more }}{% for m in messages %}{{ m.content | upper }}{% endfor %}");
  const Prompter prompter(*open_source(folder.path()), testing::load_sample(), {}, true);
  const auto answer = [&] {
    const Json json =
        Json::parse(R"({"input": [{"role": "user", "content": "a text that is too long to lie inline"},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{\"a\": [1, {}]}"}],
        "metadata": {"a": [[1], "another text that is too long for that"]}, "chat_template_kwargs": {"more": [{}]},
        "tool_choice": "required", "tools": [{"type": "function", "name": "f",
        "parameters": {"properties": {"a": {"enum": [1, [2]]}}}}]})",
                    "");
    const std::unique_ptr<Dialect> dialect = make_responses_dialect(prompter.tokenizer());
    CompletionRequest completion = prompter.blank_request();
    dialect->read(RequestFields(json), completion);
    const size_t tokens = prompter.order_for(std::move(completion)).prompts[0].size();
    return dialect
        ->whole({.id = "", .model = "", .choices = {{.finish = Finish::kEndToken}}, .prompt_tokens = tokens})
        .dump();
  };
  const std::string expected = answer();
  countdown = SIZE_MAX;
  answer();
  const size_t allocations = SIZE_MAX - countdown;
  size_t refused = 0;
  // In steps, since the work is quadratic.
  for (size_t failing = 1; failing <= allocations; failing += 1 + allocations / 4000) {
    countdown = failing;
    try {
      answer();
    } catch (const std::bad_alloc&) {
      ++refused;
    }
  }
  countdown = 0;
  EXPECT_GT(refused, 500U);
  EXPECT_EQ(answer(), expected);
}

}  // namespace
}  // namespace zubda::server
