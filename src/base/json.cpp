#include "base/json.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text_file.h"

namespace zubda {
namespace {

/// Builds a Json from nlohmann's SAX events.
class Builder {
 public:
  explicit Builder(std::string_view source) : source_(source) {}

  bool null() { return add(Json()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) {
    return value > std::numeric_limits<int64_t>::max()
               ? add(Json::LargeInteger{static_cast<double>(value), std::to_string(value)})
               : add(value);
  }
  bool number_float(double value, const std::string& text) {
    return text.find_first_not_of("-0123456789") == std::string::npos ? add(Json::LargeInteger{value, text})
                                                                      : add(value);
  }
  bool string(std::string& value) { return add(std::string(value)); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(Json::Object()); }
  bool start_array(size_t /*size*/) { return open(Json::Array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(std::string& name) {
    open_.back().get_if<Json::Object>()->emplace_back(name, Json());
    return true;
  }
  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    std::string_view reason = error.what();  // "[json.exception.<id>] <reason>"
    reason.remove_prefix(reason.find("] ") + 2);
    fail("{} is not valid JSON: {}", source_, printable(reason.substr(0, 200)));
  }

  Json take() { return std::move(root_); }

 private:
  bool open(Json container) {
    if (open_.size() == kMaxJsonDepth) fail("{} nests deeper than {} levels", source_, kMaxJsonDepth);
    open_.push_back(std::move(container));
    return true;
  }
  bool close() {
    Json finished = std::move(open_.back());
    open_.pop_back();
    return add(std::move(finished));
  }
  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* array = open_.back().get_if<Json::Array>()) {
      array->push_back(std::move(value));
    } else {
      open_.back().get_if<Json::Object>()->back().second = std::move(value);
    }
    return true;
  }

  std::string_view source_;
  std::vector<Json> open_;
  Json root_;
};

std::string scalar_text(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

struct Json::Generator {
  size_t count;
  std::function<Json(size_t)> item;
};

Json::Json(const Json& other) {
  std::visit([this](auto copy) { value_ = std::move(copy); }, other.value_);
}

Json Json::generated(size_t count, std::function<Json(size_t)> item) {
  Json list;
  list.value_ = std::make_shared<const Generator>(Generator{count, std::move(item)});
  return list;
}

Json Json::parse(std::string_view text, std::string_view source) {
  // nlohmann takes a zero byte for the end of the text.
  if (text.find('\0') != std::string_view::npos) fail("{} is not valid JSON: it holds a zero byte", source);
  Builder builder(source);
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return builder.take();
}

Json Json::load(const Path& path, size_t limit) {
  return parse(decode_text(read_file(path, limit), path.string()), path.string());
}

const Json* Json::find(std::string_view key) const {
  const auto* members = get_if<Object>();
  if (members == nullptr) return nullptr;
  for (auto member = members->rbegin(); member != members->rend(); ++member) {
    if (member->first == key) return &member->second;
  }
  return nullptr;
}

std::string Json::dump(int indent) const {
  std::string text;
  write([&](std::string_view piece) { text += piece; }, indent);
  return text;
}

void Json::write(FunctionRef<void(std::string_view)> put, int indent, int depth) const {
  const auto write_all = [&](std::string_view brackets, size_t count, FunctionRef<void(size_t)> write_one) {
    const auto new_line = [&](int level) {
      if (indent >= 0 && count != 0) put('\n' + std::string(static_cast<size_t>(indent) * level, ' '));
    };
    put(brackets.substr(0, 1));
    for (size_t index = 0; index < count; ++index) {
      if (index != 0) put(",");
      new_line(depth + 1);
      write_one(index);
    }
    new_line(depth);
    put(brackets.substr(1));
  };
  if (const auto* items = get_if<Array>())
    return write_all("[]", items->size(),
                     [&](size_t index) { (*items)[index].write(put, indent, depth + 1); });
  if (const auto* list = get_if<std::shared_ptr<const Generator>>())
    return write_all("[]", (*list)->count,
                     [&](size_t index) { (*list)->item(index).write(put, indent, depth + 1); });
  if (const auto* members = get_if<Object>()) {
    return write_all("{}", members->size(), [&](size_t index) {
      put(scalar_text((*members)[index].first) + (indent >= 0 ? ": " : ":"));
      (*members)[index].second.write(put, indent, depth + 1);
    });
  }
  if (const auto* value = get_if<bool>()) return put(*value ? "true" : "false");
  if (const auto* value = get_if<int64_t>()) return put(std::to_string(*value));
  if (const auto* large = get_if<std::shared_ptr<const LargeInteger>>()) return put((*large)->digits);
  if (const auto* value = get_if<double>()) return put(scalar_text(*value));
  const auto* text = get_if<std::string>();
  put(text != nullptr ? scalar_text(*text) : "null");
}

}  // namespace zubda
