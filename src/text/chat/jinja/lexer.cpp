#include "text/chat/jinja/lexer.h"

#include <charconv>

#include "base/text_file.h"
#include "base/utf8.h"
#include "text/chat/jinja/unicode.h"

namespace zubda::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Resolves the Python escape that follows a backslash, and gives its length.
size_t unescape(std::string_view escape, std::string& out) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv", kMeanings = "\\'\"\a\b\f\n\r\t\v";
  const char letter = escape[0];
  const bool octal = letter >= '0' && letter <= '7';
  const size_t width = octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (width == 0) {
    if (letter == 'N' || (letter & 0x80) != 0)
      fail("the escape at {} is not supported", quote(escape.substr(0, 8)));
    const size_t known = kLetters.find(letter);
    if (letter != '\n') out += known != kNowhere ? std::string{kMeanings[known]} : std::string{'\\', letter};
    return 1;
  }
  const std::string_view digits = escape.substr(octal ? 0 : 1, width);
  uint32_t code = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr;
  const bool whole = octal || end == digits.data() + width;
  if (!whole || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
    fail("the escape {} is not a Unicode character", quote(escape.substr(0, width + 1)));
  }
  append_utf8(out, code);
  return end - escape.data();
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(line) {}

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      const size_t tag = find_tag(at_);
      read_data(tag);
      if (tag == source_.size()) break;
      if (peek(1) == '#') {
        skip_comment();
      } else if (const size_t close = match_bare_tag(tag, "raw"); close != kNowhere) {
        read_raw(close);
      } else {
        read_tag();
      }
    }
    emit(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  char char_at(size_t at) const { return at < source_.size() ? source_[at] : '\0'; }
  char peek(size_t ahead = 0) const { return char_at(at_ + ahead); }
  size_t sign_length(size_t at) const { return char_at(at) == '-' || char_at(at) == '+' ? 1 : 0; }
  size_t past_space(size_t at) const { return at + skip_leading_space(source_.substr(at)); }
  void emit(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  void move_to(size_t at) {
    line_ += static_cast<int>(std::count(source_.begin() + at_, source_.begin() + at, '\n'));
    at_ = at;
  }

  void take(TokenKind kind, size_t length) {
    emit(kind, source_.substr(at_, length));
    move_to(at_ + length);
  }

  size_t find_tag(size_t from) const {
    for (size_t at = from; (at = source_.find('{', at)) != kNowhere; ++at) {
      if (const char next = char_at(at + 1); next == '{' || next == '%' || next == '#') return at;
    }
    return source_.size();
  }

  // Where the closer starts, if `tag` is {% name %}.
  size_t match_bare_tag(size_t tag, std::string_view name) const {
    if (char_at(tag + 1) != '%') return kNowhere;
    const size_t word = past_space(tag + 2 + sign_length(tag + 2));
    if (!source_.substr(word).starts_with(name)) return kNowhere;
    const size_t close = past_space(word + name.size());
    return source_.substr(close + sign_length(close)).starts_with("%}") ? close : kNowhere;
  }

  // The text before `tag`, less the white space that the tag's opener removes.
  void read_data(size_t tag) {
    std::string_view data = source_.substr(at_, tag - at_);
    if (char_at(tag + 2) == '-') {
      data = data.substr(0, skip_trailing_space(data));
    } else if (tag < source_.size() && char_at(tag + 1) != '{' && char_at(tag + 2) != '+') {
      const size_t line_begin = data.rfind('\n') + 1;
      const bool starts_line = line_begin > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_trailing_space(data.substr(line_begin)) == 0) data = data.substr(0, line_begin);
    }
    if (!data.empty()) emit(TokenKind::kData, data);
    move_to(tag);
  }

  // Passes the closer at `close`, with the white space that it removes.
  void close_tag(size_t close, bool trims_newline) {
    const size_t end = close + sign_length(close) + 2;
    const bool drops_newline = trims_newline && char_at(close) != '+' && char_at(end) == '\n';
    move_to(char_at(close) == '-' ? past_space(end) : end + (drops_newline ? 1 : 0));
  }

  void skip_comment() {
    const size_t begin = at_ + 2 + sign_length(at_ + 2);
    const size_t end = source_.find("#}", begin);
    if (end == kNowhere) fail("this comment has no closing '#}}'");
    close_tag(end > begin ? end - sign_length(end - 1) : end, true);
  }

  void read_raw(size_t opener_close) {
    close_tag(opener_close, false);
    for (size_t tag = find_tag(at_); tag < source_.size(); tag = find_tag(tag + 1)) {
      if (const size_t close = match_bare_tag(tag, "endraw"); close != kNowhere) {
        read_data(tag);
        return close_tag(close, true);
      }
    }
    fail("this 'raw' has no 'endraw'");
  }

  void read_tag() {
    const bool statement = peek(1) == '%';
    const std::string_view closer = statement ? "%}" : "}}";
    take(statement ? TokenKind::kStatementBegin : TokenKind::kOutputBegin, 2 + sign_length(at_ + 2));
    for (int open_braces = 0;;) {
      move_to(past_space(at_));
      if (at_ == source_.size()) fail("the template ends where '{}' is expected", closer);
      const size_t sign = peek() == '-' || (statement && peek() == '+') ? 1 : 0;
      if (open_braces == 0 && source_.substr(at_ + sign).starts_with(closer)) break;
      open_braces += (peek() == '{') - (peek() == '}');
      read_token();
    }
    emit(TokenKind::kTagEnd, closer);
    close_tag(at_, statement);
  }

  void read_token() {
    if (peek() == '\'' || peek() == '"') return read_string();
    if (is_digit(peek())) return read_number();
    size_t length = 0;
    while (is_name_part(peek(length))) ++length;
    if (length > 0) return take(TokenKind::kName, length);
    if (is_one_of(source_.substr(at_, 2), "// ** == != <= >=")) return take(TokenKind::kSymbol, 2);
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek()) != kNowhere) return take(TokenKind::kSymbol, 1);
    fail("unexpected character {}", quote(source_.substr(at_, decode_utf8(source_.substr(at_)).length)));
  }

  size_t past_digits(size_t length) const {
    while (is_digit(peek(length)) || (peek(length) == '_' && is_digit(peek(length + 1)))) ++length;
    return length;
  }

  void read_number() {
    const size_t whole = past_digits(0);
    size_t length = whole;
    if (source_[at_ - 1] != '.') {  // In `rows.0.1`, both numbers are indices.
      if (peek(length) == '.' && is_digit(peek(length + 1))) length = past_digits(length + 1);
      const size_t exponent = length + 1 + sign_length(at_ + length + 1);
      if ((peek(length) == 'e' || peek(length) == 'E') && is_digit(peek(exponent)))
        length = past_digits(exponent);
    }
    take(length == whole ? TokenKind::kInteger : TokenKind::kFloat, length);
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    std::string text;
    size_t at = at_ + 1;
    while (char_at(at) != peek()) {
      if (at + 1 >= source_.size()) fail("this string has no closing quote");
      if (const char next = source_[at++]; next == '\\') {
        at += unescape(source_.substr(at), text);
      } else {
        text += next;
      }
    }
    emit(TokenKind::kString, text);
    move_to(at + 1);
  }

  std::string_view source_;
  int& line_;
  size_t at_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
  std::string text = normalize_line_ends(std::string(source));
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text, line).run();
}

}  // namespace zubda::jinja
