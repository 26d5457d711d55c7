#include "text/grammar/keywords.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/words.h"

namespace zubda::grammar {
namespace {

constexpr unsigned kNumber = kInteger | kFraction;
/// Tags of a value, and tagged members of an object, that are looked at.
constexpr size_t kMaxTags = 16;
/// Each reference is a search through them.
constexpr size_t kMaxDefinitions = 10'000;
using Table = std::initializer_list<std::pair<std::string_view, unsigned>>;
const Table kTypeNames = {{"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger},
                          {"number", kNumber}, {"string", kString},   {"array", kArray},
                          {"object", kObject}};
const Table kOfOneType = {
    {"minimum", kNumber},          {"maximum", kNumber},   {"exclusiveMinimum", kNumber},
    {"exclusiveMaximum", kNumber}, {"minLength", kString}, {"maxLength", kString},
    {"pattern", kString},          {"format", kString},    {"items", kArray},
    {"prefixItems", kArray},       {"minItems", kArray},   {"maxItems", kArray},
    {"properties", kObject},       {"required", kObject},  {"additionalProperties", kObject}};
/// Each says all there is to say, with at most a `type` beside it.
constexpr std::string_view kSolitary[] = {"$ref", "allOf", "anyOf", "const", "enum", "oneOf"};
constexpr std::string_view kAnnotations[] = {
    "$comment",    "$defs",         "$id",      "$schema",  "default", "definitions", "deprecated",
    "description", "discriminator", "examples", "readOnly", "title",   "type",        "writeOnly"};

// RFC 3339, without the year 0 and leap seconds, which validators refuse.
const std::string kFourth = "(0[48]|[2468][048]|[13579][26])";
const std::string kDate =
    R"((([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-)"
    R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
    kFourth + "|" + kFourth + "00)-02-29)";
const std::string kTime = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?([Zz]|[-+]([01]\d|2[0-3]):[0-5]\d))";

// RFC 5321's mailbox, with the characters beyond ASCII that RFC 6531 adds.
const std::string kAtom = R"([^\x00-\x20"(),.:;<>@\[\\\]\x7F-\xA0]+)";
const std::string kQuoted = R"("([^\x00-\x1F"\\\x7F]|\\[ -~])*")";
const std::string kLetters = R"([^\x00-/:-@\[-`{-\xA0]+)";
const std::string kDomain = kLetters + R"(((\.|-+))" + kLetters + ")*";
const std::string kAddressLiteral = R"(\[(\d{1,3}(\.\d{1,3}){3}|IPv6:[\da-fA-F:.]{2,45})\])";

const std::map<std::string, std::string> kFormats = {
    {"date", "^" + kDate + "$"},
    {"time", "^" + kTime + "$"},
    {"date-time", "^" + kDate + "[Tt]" + kTime + "$"},
    {"uuid", R"(^[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}$)"},
    {"email",
     "^(" + kAtom + R"((\.)" + kAtom + ")*|" + kQuoted + ")@(" + kDomain + "|" + kAddressLiteral + ")$"}};

unsigned look_up(Table table, std::string_view key) {
  const auto* found = std::ranges::find(table, key, &Table::value_type::first);
  return found == table.end() ? 0 : found->second;
}

JsonField followed(const JsonField& root, const JsonField& schema) {
  return schema.is<Json::Object>() && schema["$ref"].present() ? resolve(root, schema["$ref"]) : schema;
}

/// The strings that a schema allows, if it allows only some strings.
std::set<std::string> tags_of(const JsonField& schema) {
  if (!schema.is<Json::Object>() || (schema["enum"].present() && schema["enum"].array().size() > kMaxTags))
    return {};
  std::set<std::string> tags;
  for (const JsonField& value :
       schema["enum"].present() ? schema["enum"].items() : std::vector{schema["const"]}) {
    if (!value.is<std::string>()) return {};
    tags.insert(value.string());
  }
  return tags;
}

bool are_disjoint(const std::set<std::string>& ours, const std::set<std::string>& theirs) {
  return !ours.empty() && !theirs.empty() &&
         std::ranges::none_of(ours, [&](const std::string& tag) { return theirs.contains(tag); });
}

/// What may set a branch apart from the others.
struct Discriminator {
  explicit Discriminator(const JsonField& schema) : tags(tags_of(schema)) {
    if (!schema.is<Json::Object>() || !schema["type"].present()) return;
    types = types_of(schema);
    if ((types & kNumber) != 0) types |= kNumber;
    if (!schema["required"].present() || !schema["properties"].present()) return;
    std::set<std::string> required;
    for (const JsonField& name : schema["required"].items()) required.insert(name.string());
    for (const auto& [name, member] : schema["properties"].object()) {
      const std::set<std::string> own = required.contains(name) && members.size() < kMaxTags
                                            ? tags_of({member, name})
                                            : std::set<std::string>();
      if (!own.empty()) members[name] = own;
    }
  }

  bool excludes(const Discriminator& other) const {
    const auto differs = [&](const auto& member) {
      return other.members.contains(member.first) &&
             are_disjoint(member.second, other.members.at(member.first));
    };
    const unsigned shared = types & other.types;
    return shared == 0 || are_disjoint(tags, other.tags) ||
           (shared == kObject && std::ranges::any_of(members, differs));
  }

  std::set<std::string> tags;
  unsigned types = kAnyType;
  std::map<std::string, std::set<std::string>> members;
};

/// A part of a JSON pointer, as a key.
std::string unescaped(std::string_view part) {
  std::string key;
  for (size_t at = 0; at < part.size(); ++at)
    key += part[at] != '~' ? part[at] : part.substr(at++, 2) == "~1" ? '/' : '~';
  return key;
}

/// Finds the types that schemas may allow. It looks at each schema once, and fails on none.
class TypeFinder {
 public:
  explicit TypeFinder(const Json& root) : root_(root) {}

  /// What its `$ref` points to, if anything.
  const Json* target_of(const Json& schema) {
    const Json* reference = schema.find("$ref");
    const auto* pointer = reference != nullptr ? reference->get_if<std::string>() : nullptr;
    if (pointer == nullptr || !pointer->starts_with('#')) return nullptr;
    const Json* target = &root_;
    const std::vector<std::string_view> parts = split(*pointer, '/');
    for (size_t index = 1; index < parts.size() && target != nullptr; ++index) {
      const auto [entry, is_new] = members_.try_emplace(target);
      if (const auto* object = target->get_if<Json::Object>(); is_new && object != nullptr) {
        for (const auto& [key, member] : *object) entry->second[key] = &member;
      }
      target = entry->second[unescaped(parts[index])];
    }
    return target;
  }

  unsigned types(const Json* schema, size_t depth = 0) {
    if (schema == nullptr || depth > kMaxJsonDepth) return kAnyType;
    const auto [entry, is_new] = known_.try_emplace(schema, kAnyType);
    if (!is_new) return entry->second;
    unsigned all = types(target_of(*schema), depth + 1);
    const auto narrow = [&](std::string_view keyword, FunctionRef<unsigned(const Json&)> types_of_one) {
      const Json* given = schema->find(keyword);
      if (given == nullptr) return;
      const auto* list = given->get_if<Json::Array>();
      unsigned any = 0;
      for (const Json& one : list != nullptr && keyword != "const" ? std::span(*list) : std::span(given, 1)) {
        any |= types_of_one(one);
        if (keyword == "allOf") all &= types_of_one(one);
      }
      if (any != 0) all &= any;
    };
    narrow("type", [](const Json& name) {
      return name.get_if<std::string>() != nullptr ? look_up(kTypeNames, *name.get_if<std::string>()) : 0;
    });
    for (const char* keyword : {"const", "enum"})
      narrow(keyword, [](const Json& value) { return type_of(value); });
    for (const char* keyword : {"anyOf", "oneOf", "allOf"})
      narrow(keyword, [&](const Json& branch) { return types(&branch, depth + 1); });
    return entry->second = all;
  }

 private:
  const Json& root_;
  std::map<const Json*, unsigned> known_;
  std::map<const Json*, std::map<std::string, const Json*>> members_;
};

}  // namespace

MemberTypes MemberTypes::of(const Json& schema) {
  TypeFinder finder(schema);
  const Json* target = finder.target_of(schema);
  const Json& object = target != nullptr ? *target : schema;
  MemberTypes types = {{}, finder.types(object.find("additionalProperties"))};
  const Json* properties = object.find("properties");
  if (const auto* members = properties != nullptr ? properties->get_if<Json::Object>() : nullptr) {
    for (const auto& [name, member] : *members) types.named[name] = finder.types(&member);
  }
  return types;
}

unsigned type_of(const Json& value) {
  if (value.is_null()) return kNull;
  if (value.get_if<bool>() != nullptr) return kBoolean;
  if (value.get_if<int64_t>() != nullptr) return kInteger;
  if (const auto* real = value.get_if<double>()) return std::trunc(*real) == *real ? kInteger : kFraction;
  if (value.get_if<std::string>() != nullptr) return kString;
  return value.get_if<Json::Array>() != nullptr ? kArray : kObject;
}

unsigned types_of(const JsonField& schema) {
  const JsonField type = schema["type"];
  if (!type.present()) return kAnyType;
  unsigned types = 0;
  for (const JsonField& name : type.one_or_many()) {
    if (look_up(kTypeNames, name.string()) == 0)
      name.refuse(fmt::format("is {}, which is not a type of JSON", quote(name.string())));
    types |= look_up(kTypeNames, name.string());
  }
  return types;
}

void check_keywords(const JsonField& schema) {
  std::string solitary;
  std::string other;
  const Json* constant = schema.json().find("const");
  const std::string only_constant = constant != nullptr ? "[" + constant->dump() + "]" : "";
  for (const auto& [key, value] : schema.object()) {
    const bool idle = key == "uniqueItems" && value.dump() == "false";
    if (key == "enum" && constant != nullptr && value.dump() == only_constant) continue;
    if (idle || std::ranges::count(kAnnotations, key) != 0 || key.starts_with("x-")) continue;
    const bool is_solitary = std::ranges::count(kSolitary, key) != 0;
    if (!is_solitary && look_up(kOfOneType, key) == 0)
      schema[key].refuse("is a keyword that is not enforced; leave it out");
    (is_solitary && solitary.empty() ? solitary : other) = key;
  }
  if (!solitary.empty() && !other.empty())
    schema[other].refuse(fmt::format("is not enforced beside {}; move it inside, or leave it out", solitary));
}

JsonField resolve(const JsonField& root, const JsonField& reference) {
  const std::vector<std::string_view> parts = split(reference.string(), '/');
  if (parts[0] != "#") reference.refuse("must point within this schema, as \"#/$defs/name\" does");
  JsonField target = root;
  for (size_t index = 1; index < parts.size(); ++index) {
    const std::string key = unescaped(parts[index]);
    if (target.is<Json::Object>() && target.object().size() > kMaxDefinitions)
      target.refuse(fmt::format("has more than {} definitions", kMaxDefinitions));
    if (!target.is<Json::Object>() || !target[key].present()) reference.refuse("points to nothing");
    target = target[key];
  }
  return target;
}

void require_exclusive(const JsonField& root, const JsonField& branches) {
  std::vector<Discriminator> earlier;
  for (const JsonField& branch : branches.items()) {
    Discriminator discriminator(followed(root, branch));
    if (!std::ranges::all_of(earlier,
                             [&](const Discriminator& other) { return discriminator.excludes(other); }))
      branches.refuse(
          "is enforced only where its branches differ in type, or in a required constant string; use anyOf");
    earlier.push_back(std::move(discriminator));
  }
}

const std::string& pattern_of_format(const JsonField& format) {
  if (!kFormats.contains(format.string()))
    format.refuse(fmt::format("is {}, which is not enforced; these are: date, date-time, email, time, uuid",
                              quote(format.string())));
  return kFormats.at(format.string());
}

}  // namespace zubda::grammar
