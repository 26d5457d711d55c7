#include "text/chat/jinja/template.h"

#include "base/error.h"
#include "base/utf8.h"
#include "text/chat/chat_template.h"
#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/evaluator.h"
#include "text/chat/jinja/parser.h"

namespace zubda::jinja {
namespace {

// Runs `work`, which keeps its argument at the current line, and puts the place before any error.
template <typename Work>
auto placing_errors(std::string_view name, Work work) {
  int line = 1;
  const auto place = [&](const Error& error) {
    return fmt::format("{}, line {}: {}", name, line, error.what());
  };
  try {
    return work(line);
  } catch (const Interrupted&) {
    throw;
  } catch (const TemplateRefusal& refusal) {
    throw TemplateRefusal(place(refusal));
  } catch (const Error& error) {
    throw Error(place(error));
  }
}

Node parse_checked(std::string_view source, std::string_view name) {
  if (source.size() > kMaxTemplateBytes)
    fail("{}: a template may have at most {} bytes", name, kMaxTemplateBytes);
  if (find_invalid_utf8(source) != std::string_view::npos)
    fail("{}: not valid UTF-8; save it as UTF-8", name);
  return placing_errors(name, [&](int& line) { return parse(source, line); });
}

}  // namespace

Template::Template(std::string_view source, std::string_view path, std::string name)
    : name_(std::move(name)), root_(parse_checked(source, path)) {}

Text Template::render(Dict variables, size_t input_bytes) const {
  const Budget budget(input_bytes);
  return placing_errors(name_,
                        [&](int& line) { return Evaluator(std::move(variables), line).render(root_); });
}

}  // namespace zubda::jinja
