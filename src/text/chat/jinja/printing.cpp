#include "text/chat/jinja/printing.h"

#include <cmath>

#include "base/error.h"
#include "base/utf8.h"
#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/operators.h"
#include "text/chat/jinja/strings.h"
#include "text/chat/jinja/unicode.h"

namespace zubda::jinja {
namespace {

// `escape` gives a character's replacement, or nothing to keep it.
template <typename Escape>
void append_escaped(Text& out, const Text& text, Escape escape) {
  spend_steps(text.size() / 4);
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = decode_utf8(text.view().substr(at));
    if (const std::string replacement = escape(next.code); !replacement.empty()) {
      out.append(text.slice(copied, at));
      out.append(replacement, text.is_literal(at));
      copied = at + next.length;
    }
    at += next.length;
  }
  out.append(text.from(copied));
}

// The escapes that Python and JSON share.
std::string short_escape(uint32_t code, char quote_mark) {
  if (code == '\\' || code == static_cast<uint32_t>(quote_mark)) return {'\\', static_cast<char>(code)};
  return code == '\n' ? "\\n" : code == '\r' ? "\\r" : code == '\t' ? "\\t" : "";
}

// fmt picks the same digits as Python, and changes to an exponent at the same sizes.
std::string float_text(double value) {
  if (std::isnan(value)) return "nan";
  const std::string digits = fmt::format("{}", value);
  return digits.find_first_of(".ei") == std::string::npos ? digits + ".0" : digits;
}

void append_string_repr(Text& out, const Text& text) {
  const auto has = [&](char c) { return text.view().find(c) != std::string_view::npos; };
  const std::string_view mark = has('\'') && !has('"') ? "\"" : "'";
  out.append(mark);
  append_escaped(out, text, [&](uint32_t code) {
    std::string escape = short_escape(code, mark[0]);
    if (!escape.empty() || is_printable(code)) return escape;
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
  out.append(mark);
}

void append_repr(Text& out, const Value& value) {
  spend_steps();
  value.refuse_markup("repr");
  if (const auto* text = value.get_if<Text>()) return append_string_repr(out, *text);
  if (value.is<None>()) return out.append("None");
  if (value.is<Undefined>()) return out.append("Undefined");
  if (value.is<bool>()) return out.append(value.truthy() ? "True" : "False");
  if (value.is<int64_t>()) return out.append(std::to_string(value.integer()));
  if (value.is<double>()) return out.append(float_text(value.number()));
  if (const auto* dict = value.get_if<Dict>()) {
    out.append("{");
    for (const Dict::Entry& entry : dict->entries()) {
      if (&entry != dict->entries().data()) out.append(", ");
      append_repr(out, entry.key);
      out.append(": ");
      append_repr(out, entry.value);
    }
    return out.append("}");
  }
  if (!value.is_list_or_tuple()) fail("printing {} is not supported", value.type_name());
  const Values& items = value.get_if<Sequence>()->items;
  const bool list = value.is(SequenceKind::kList);
  out.append(list ? "[" : "(");
  for (const Value& item : items) {
    if (&item != items.data()) out.append(", ");
    append_repr(out, item);
  }
  out.append(list ? "]" : items.size() == 1 ? ",)" : ")");
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value, int64_t level) {
    spend_steps();
    if (value.is<Text>()) return write_string(value.text());
    if (!value.is<Dict>() && !value.is_list_or_tuple()) return out_.append(scalar(value));

    const Dict* dict = value.get_if<Dict>();
    Values items = value.items();
    if (dict != nullptr && style_.sort_keys) items = sorted_by(items, items, false);
    out_.append(dict != nullptr ? "{" : "[");
    for (const Value& item : items) {
      if (&item != items.data()) out_.append(style_.item_separator);
      break_line(level + 1);
      if (dict != nullptr) {
        write_string(item.is<Text>() ? item.text() : Text(scalar(item)));
        out_.append(style_.key_separator);
      }
      write(dict != nullptr ? *dict->find(item) : item, level + 1);
    }
    if (!items.empty()) break_line(level);
    out_.append(dict != nullptr ? "}" : "]");
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return value.truthy() ? "true" : "false";
    if (value.is<int64_t>()) return std::to_string(value.integer());
    if (!value.is<double>()) value.refuse_as("a value that JSON can hold");
    const double number = value.number();
    if (std::isfinite(number)) return float_text(number);
    return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }

  void write_string(const Text& text) {
    out_.append("\"");
    append_escaped(out_, text, [&](uint32_t code) -> std::string {
      if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
      std::string escape = short_escape(code, '"');
      if (!escape.empty() || (code >= ' ' && (code < 0x7F || !style_.ensure_ascii))) return escape;
      if (code < 0x10000) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    });
    out_.append("\"");
  }

  void break_line(int64_t level) {
    if (!style_.indent) return;
    out_.append("\n");
    for (int64_t i = 0; i < level; ++i) out_.append(*style_.indent);
  }

  Text& out_;
  const JsonStyle& style_;
};

}  // namespace

Text to_text(const Value& value) {
  if (value.is<Text>()) return value.text();
  return value.is<Undefined>() ? Text() : to_repr(value);
}

Text to_repr(const Value& value) {
  Text out;
  append_repr(out, value);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(out, style).write(value, 0);
  return out;
}

Text escape_html(const Text& text) {
  Text out;
  append_escaped(out, text, [](uint32_t code) -> std::string {
    if (code == '"' || code == '\'') return fmt::format("&#{};", code);
    return code == '&' ? "&amp;" : code == '<' ? "&lt;" : code == '>' ? "&gt;" : "";
  });
  return out;
}

}  // namespace zubda::jinja
