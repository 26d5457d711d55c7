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
    return value > std::numeric_limits<int64_t>::max() ? add(static_cast<double>(value)) : add(value);
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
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

nlohmann::ordered_json to_library(const Json& json) {
  if (const auto* value = json.get_if<bool>()) return *value;
  if (const auto* value = json.get_if<int64_t>()) return *value;
  if (const auto* value = json.get_if<double>()) return *value;
  if (const auto* value = json.get_if<std::string>()) return *value;
  if (const auto* items = json.get_if<Json::Array>()) {
    auto array = nlohmann::ordered_json::array();
    for (const Json& item : *items) array.push_back(to_library(item));
    return array;
  }
  if (const auto* members = json.get_if<Json::Object>()) {
    nlohmann::ordered_json::object_t object;
    object.reserve(members->size());
    // Appended to the underlying vector: the map's own insertion searches every key first.
    for (const auto& [key, value] : *members) object.emplace_back(key, to_library(value));
    return object;
  }
  return nullptr;
}

}  // namespace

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

Json Json::load_if_there(const Path& path) {
  std::error_code missing;
  return exists(symlink_status(path, missing)) ? load(path) : Json();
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
  return to_library(*this).dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace zubda
