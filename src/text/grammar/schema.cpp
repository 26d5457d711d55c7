#include "text/grammar/schema.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/words.h"
#include "text/grammar/keywords.h"
#include "text/grammar/matcher.h"
#include "text/grammar/numbers.h"
#include "text/grammar/pattern.h"

namespace zubda::grammar {
namespace {

constexpr size_t kMaxDepth = 128;
constexpr size_t kMaxExclusive = 256;
constexpr size_t kMaxMembers = 2000;
constexpr size_t kMaxBranches = 5000;
/// Each field holds its path, so this keeps compiling linear.
constexpr size_t kMaxPathBytes = 4096;
/// So that a model cannot write space for ever.
constexpr size_t kMostIndent = 16;
/// The bits of a tally.
constexpr size_t kMostUnordered = 64;
constexpr State kReturn = Automaton::kReturn;

const Json kNothing;
const JsonField kAnything(kNothing, "");

std::vector<JsonField> items_of(const JsonField& list, size_t most, std::string_view what) {
  if (!list.present()) return {};
  if (list.array().size() > most) list.refuse(fmt::format("has more than {} {}", most, what));
  return list.items();
}

class Compiler {
 public:
  explicit Compiler(Automaton& automaton)
      : out_(automaton),
        quoted_(out_, Characters::Writing::kJson),
        plain_(out_, Characters::Writing::kPlain),
        space_(syntax(fmt::format("| |\n {{0,{}}}", kMostIndent), kReturn)) {}

  State answer(const JsonField& schema) {
    begin(schema);
    // Writers often leave out that the top level is an object.
    const bool is_object = schema.is<Json::Object>() && !schema["type"].present() &&
                           (schema["properties"].present() || schema["required"].present() ||
                            schema["additionalProperties"].present());
    return syntax(" ?", nested(schema, is_object ? kObject : kAnyType, kReturn));
  }

  State call(const std::vector<Callable>& tools, const CallSyntax& form) {
    static const Json no_members = Json::Object{{"additionalProperties", false}};
    const bool is_object = form.body == CallSyntax::Body::kObject;
    std::vector<State> ways;
    for (const Callable& tool : tools) {
      const JsonField& given = tool.parameters;
      const bool takes_none =
          !given.present() || (given.is<Json::Object>() && given["properties"].present() &&
                               std::ranges::all_of(given.object(), [&](const Json::Member& member) {
                                 return member.first == "type" || member.first == "title" ||
                                        member.first == "description" || given[member.first].is_unset();
                               }));
      begin(takes_none ? JsonField(no_members, "") : given);
      if (is_object) {
        const State arguments = key(form.arguments_key, nested(root_, kObject, closed("}", kReturn)));
        ways.push_back(literal(tool.name, opened(",", arguments)));
        continue;
      }
      State rest =
          out_.text(form.name_closes, form.body == CallSyntax::Body::kJson ? nested(root_, kObject, kReturn)
                                                                           : tagged_arguments(form));
      if (!form.id_opens.empty())
        rest = out_.any_of({rest, out_.text(form.id_opens, syntax(R"([\da-zA-Z]{1,16})", rest))});
      ways.push_back(out_.text(tool.name, rest));
    }
    return is_object ? syntax(" ?", opened("{", key("name", out_.any_of(ways))))
                     : out_.text(form.opens, out_.any_of(ways));
  }

 private:
  /// Where the compiler stands. Each value inside another starts afresh.
  struct Level {
    std::set<std::string> entered = {};  ///< The references followed since the last byte was read.
    bool is_bare = false;                ///< Between tags, where a string has no quotes or escapes.
  };

  void begin(const JsonField& root) {
    root_ = root;
    has_prefix_items_ = !root.is<Json::Object>() || !root["$schema"].is<std::string>() ||
                        root["$schema"].string().find("2020") != std::string::npos;
    std::erase_if(rules_, [](const auto& rule) { return !std::get<0>(rule.first).empty(); });
  }

  State syntax(std::string_view pattern, State next) {
    return add_pattern(plain_, fmt::format("^({})$", pattern), next);
  }
  // With room for space after the mark, or before it.
  State opened(std::string_view mark, State next) { return out_.text(mark, out_.call(space_, next)); }
  State closed(std::string_view mark, State next) { return out_.call(space_, out_.text(mark, next)); }
  State key(std::string_view name, State next) { return literal(name, opened(":", next)); }
  Characters& characters() { return level_.is_bare ? plain_ : quoted_; }
  State quotation_mark(State next) { return level_.is_bare ? next : out_.text("\"", next); }

  State literal(const Json& json, State next) {
    if (const auto* text = json.get_if<std::string>())
      return out_.text("\"", quoted_.text(*text, out_.text("\"", next)));
    const auto* items = json.get_if<Json::Array>();
    const auto* members = json.get_if<Json::Object>();
    if (items == nullptr && members == nullptr) return out_.text(json.dump(), next);
    next = closed(items != nullptr ? "]" : "}", next);
    for (size_t index = items != nullptr ? items->size() : members->size(); index-- > 0;) {
      next = items != nullptr ? literal((*items)[index], next)
                              : key((*members)[index].first, literal((*members)[index].second, next));
      next = index == 0 ? out_.call(space_, next) : opened(",", next);
    }
    return out_.text(items != nullptr ? "[" : "{", next);
  }

  /// A value inside another, where a reference may lead back.
  State nested(const JsonField& schema, unsigned allowed, State next, bool is_bare = false) {
    Level outer = std::exchange(level_, {.is_bare = is_bare});
    const State first = value(schema, allowed, next);
    level_ = std::move(outer);
    return first;
  }

  State value(const JsonField& schema, unsigned allowed, State next) {
    if (schema.is<bool>() && !schema.boolean()) schema.refuse("is false, which nothing fits");
    if (!schema.present() || schema.is<bool>())
      return rule("", allowed, next, [&] { return typed(kAnything, allowed, kReturn); });
    if (++depth_ > kMaxDepth) schema.refuse(fmt::format("lies more than {} schemas deep", kMaxDepth));
    check_keywords(schema);
    if (depth_ > 1 && schema["$id"].present() && schema["$defs"].or_else(schema["definitions"]).present())
      schema["$id"].refuse("would change where references point; move its definitions to the top");
    const State first = constrained(schema, allowed & types_of(schema), next);
    --depth_;
    return first;
  }

  /// What `make` builds, once for each name.
  State rule(const std::string& name, unsigned allowed, State next, FunctionRef<State()> make) {
    const auto [entry, is_new] = rules_.try_emplace({name, allowed, level_.is_bare});
    if (is_new) {
      entry->second = out_.placeholder();
      out_.lead(entry->second, make());
    }
    return out_.call(entry->second, next);
  }

  /// What `make` builds, further along the path by this name in `owner`.
  State within(const JsonField& owner, const std::string& name, FunctionRef<State()> make) {
    if ((path_bytes_ += name.size()) > kMaxPathBytes)
      owner.refuse(fmt::format("makes a path of names longer than {} bytes", kMaxPathBytes));
    const State first = make();
    path_bytes_ -= name.size();
    return first;
  }

  State constrained(const JsonField& schema, unsigned allowed, State next) {
    std::vector<State> ways;
    if (const JsonField reference = schema["$ref"]; reference.present()) {
      if (!level_.entered.insert(reference.string()).second) reference.refuse("leads back to itself");
      ways = {rule(reference.string(), allowed, next, [&] {
        return within(reference, reference.string(),
                      [&] { return value(resolve(root_, reference), allowed, kReturn); });
      })};
      level_.entered.erase(reference.string());
    } else if (const Json* constant = schema.json().find("const");
               constant != nullptr || schema["enum"].present()) {
      std::vector<std::string_view> texts;
      for (const Json& option :
           constant != nullptr ? std::span(constant, 1) : std::span(schema["enum"].array())) {
        if ((type_of(option) & allowed) == 0) continue;
        type_of(option) == kString ? texts.push_back(*option.get_if<std::string>())
                                   : ways.push_back(literal(option, next));
      }
      if (!texts.empty()) ways.push_back(quotation_mark(characters().one_of(texts, quotation_mark(next))));
    } else if (const JsonField branches = schema["anyOf"].or_else(schema["oneOf"]).or_else(schema["allOf"]);
               branches.present()) {
      if (schema["allOf"].present() && branches.array().size() != 1)
        branches.refuse("is enforced only with one schema in it; merge them");
      if (schema["oneOf"].present() && (exclusive_ += branches.array().size()) > kMaxExclusive)
        branches.refuse(fmt::format("brings the branches of oneOf beyond {}; use anyOf", kMaxExclusive));
      if (schema["oneOf"].present()) require_exclusive(root_, branches);
      for (const JsonField& branch : items_of(branches, kMaxBranches, "branches")) {
        if (!branch.is<Json::Object>() || (types_of(branch) & allowed) != 0)
          ways.push_back(value(branch, allowed, next));
      }
    } else if (allowed != 0) {
      ways = {typed(schema, allowed, next)};
    }
    if (ways.empty()) schema.refuse("allows no value");
    return out_.any_of(ways);
  }

  State typed(const JsonField& schema, unsigned types, State next) {
    std::vector<State> ways;
    // Templates print a bare value as Python does, and their models learn that.
    if ((types & kNull) != 0) ways.push_back(syntax(level_.is_bare ? "null|None" : "null", next));
    if ((types & kBoolean) != 0)
      ways.push_back(syntax(level_.is_bare ? "[tT]rue|[fF]alse" : "true|false", next));
    if ((types & (kInteger | kFraction)) != 0) ways.push_back(number(schema, (types & kFraction) == 0, next));
    if ((types & kString) != 0) ways.push_back(quotation_mark(string(schema, quotation_mark(next))));
    if ((types & kArray) != 0) ways.push_back(opened("[", array(schema, next)));
    if ((types & kObject) != 0) ways.push_back(opened("{", out_.call(members(schema, nullptr), next)));
    return out_.any_of(ways);
  }

  State number(const JsonField& schema, bool whole, State next) {
    const auto bound = [&](const char* inclusive, const char* exclusive, long double none) {
      const auto read = [&](const JsonField& field) -> long double {
        if (field.is<int64_t>()) return field.integer(INT64_MIN, INT64_MAX);
        return field.present() ? field.number() : none;
      };
      const long double closed = read(schema[inclusive]);
      const long double open = read(schema[exclusive]);
      return (none < 0 ? open >= closed : open <= closed) ? Bound{open, false} : Bound{closed, true};
    };
    const Bound low = bound("minimum", "exclusiveMinimum", -HUGE_VALL);
    const Bound high = bound("maximum", "exclusiveMaximum", HUGE_VALL);
    const auto [entry, is_new] = numbers_.try_emplace({low, high, whole});
    if (is_new) {
      const std::optional<State> first = add_number(out_, low, high, whole, kReturn);
      if (!first) schema.refuse("has bounds that leave no number");
      entry->second = *first;
      if (std::isinf(low.value) && std::isinf(high.value)) {
        const char* other_forms = whole ? "-0" : R"(-0|-?(0|[1-9]\d{0,15})(\.\d+)?[eE][-+]?\d{1,2})";
        entry->second = out_.any_of({*first, syntax(other_forms, kReturn)});
      }
    }
    return out_.call(entry->second, next);
  }

  static std::pair<size_t, size_t> counts(const JsonField& fewest, const JsonField& most) {
    const int64_t least = fewest.integer_or(0, 0, INT64_MAX);
    return {least,
            most.present() ? static_cast<size_t>(most.integer(least, INT64_MAX)) : Automaton::kUnbounded};
  }

  /// Between the quotes.
  State string(const JsonField& schema, State next) {
    const JsonField shape = schema["pattern"].or_else(schema["format"]);
    if (!shape.present()) {
      const auto [fewest, most] = counts(schema["minLength"], schema["maxLength"]);
      const Characters::Class any = characters().any();
      return out_.counted(
          fewest, most, [&](State after) { return characters().add(any, after); }, next);
    }
    const bool is_pattern = schema["pattern"].present();
    if (schema["minLength"].present() || schema["maxLength"].present() ||
        (is_pattern && schema["format"].present()))
      shape.refuse("is not enforced together with a length or a format; say it all in a pattern");
    const std::string& pattern = is_pattern ? shape.string() : pattern_of_format(shape);
    try {
      return add_pattern(characters(), pattern, next);
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      shape.refuse(fmt::format("cannot be enforced: {}", error.what()));
    }
  }

  /// From after the bracket.
  State array(const JsonField& schema, State next) {
    auto [fewest, most] = counts(schema["minItems"], schema["maxItems"]);
    const std::vector<JsonField> fixed = items_of(schema["prefixItems"], kMaxBranches, "items");
    const JsonField items = schema["items"];
    if (!fixed.empty() && items.present() && !has_prefix_items_)
      schema["prefixItems"].refuse("is not a keyword of this $schema's draft");
    if (items.is<bool>() && !items.boolean()) most = std::min(most, fixed.size());
    if (fewest > most) schema["minItems"].refuse("is more than the items allowed");
    const State end = closed("]", next);
    const size_t listed = std::min(most, std::max<size_t>(fixed.size(), 1));
    const State item = most > fixed.size() ? nested(items, kAnyType, kReturn) : kReturn;
    State first = out_.counted(
        fewest - std::min(fewest, listed), most == Automaton::kUnbounded ? most : most - listed,
        [&](State after) { return opened(",", out_.call(item, after)); }, end);
    for (size_t index = listed; index-- > 0;) {
      first = index < fixed.size() ? nested(fixed[index], kAnyType, first) : out_.call(item, first);
      if (index != 0) first = opened(",", first);
      if (index >= fewest) first = out_.any_of({first, index == 0 ? out_.text("]", next) : end});
    }
    return first;
  }

  State tagged_arguments(const CallSyntax& tags) {
    const JsonField schema = root_["$ref"].present() ? resolve(root_, root_["$ref"]) : root_;
    check_keywords(root_);
    check_keywords(schema);
    for (const char* keyword : {"$ref", "allOf", "anyOf", "oneOf", "const", "enum"}) {
      if (schema[keyword].present())
        schema[keyword].refuse("is not enforced at the top of this model's calls; list the properties there");
    }
    return out_.call(members(schema, &tags), kReturn);
  }

  /// A rule for a member with one of the names, or if `is_other`, with none of them.
  State member(const std::vector<std::string_view>& names, bool is_other,
               FunctionRef<State(State next)> add_value, const CallSyntax* tags) {
    if (tags == nullptr) {
      const State rest = out_.text("\"", opened(":", add_value(kReturn)));
      return out_.text("\"",
                       is_other ? quoted_.none_of(names, ~CharSet(), rest) : quoted_.one_of(names, rest));
    }
    const std::string_view fence = trim(tags->value_closes);
    const size_t before = tags->value_closes.find(fence);
    const State end = out_.fence(fence, out_.text(tags->value_closes.substr(before + fence.size()), kReturn));
    const State rest =
        out_.text(tags->key_closes, add_value(out_.text(tags->value_closes.substr(0, before), end)));
    return out_.text(tags->key_opens, is_other ? plain_.none_of(names, ~CharSet(U"\n\n<<>>"), rest)
                                               : plain_.one_of(names, rest));
  }

  /// A rule for what follows an object's brace, or a call's name. A model does not see the schema, so it is
  /// led through the required members in their order. Then it may add what it passed over, and other members.
  State members(const JsonField& schema, const CallSyntax* tags) {
    const JsonField others = schema["additionalProperties"];
    const JsonField named = schema["properties"];
    if (named.present() && named.object().size() > kMaxMembers)
      schema.refuse(fmt::format("names more than {} members", kMaxMembers));
    std::vector<std::string_view> names;
    std::set<std::string_view> known;
    std::set<std::string_view> required;
    for (const auto& [name, unused] :
         named.present() ? std::span(named.object()) : std::span<const Json::Member>()) {
      if (known.insert(name).second) names.push_back(name);
    }
    for (const JsonField& name : items_of(schema["required"], kMaxMembers, "members")) {
      required.insert(name.string());
      if (known.insert(name.string()).second) names.push_back(name.string());
    }
    const size_t optional = names.size() - required.size();
    const bool is_unordered = optional <= kMostUnordered;
    const auto after_comma = [&](State next) { return tags != nullptr ? next : opened(",", next); };

    std::optional<State> other_rule;
    const auto other_value = [&](State next) {
      if (!other_rule) other_rule = nested(others, kAnyType, kReturn, tags != nullptr);
      return out_.call(*other_rule, next);
    };

    const State again = out_.placeholder();
    const State any_free = out_.placeholder();
    std::vector<State> free;  // The members that may come once the required ones have.
    // Members that nobody asked for only lead a model astray, so named ones are all, unless the schema says
    // otherwise.
    const bool is_open = others.present() ? !others.is<bool>() || others.boolean() : named.is_unset();
    if (is_open) free.push_back(out_.call(member(names, true, other_value, tags), again));
    const bool has_free = is_open || (is_unordered && optional != 0);
    State later = again;                                                     // What may follow a member,
    State first = out_.text(tags != nullptr ? tags->closes : "}", kReturn);  // and what may come first.
    State end = tags != nullptr ? first : closed("}", kReturn);
    if (has_free) {
      const State more = after_comma(any_free);
      end = out_.any_of({end, is_open ? more : out_.below(UINT64_MAX >> (kMostUnordered - optional), more)});
      first = out_.any_of({first, any_free});
    }
    out_.lead(again, end);

    unsigned bit = 0;
    bool is_before_required = false;
    for (auto name = names.rbegin(); name != names.rend(); ++name) {
      const State one = within(schema, std::string(*name), [&] {
        const JsonField own = named[*name];
        const auto add_value = [&](State next) {
          return own.present() ? nested(own, kAnyType, next, tags != nullptr) : other_value(next);
        };
        return member({*name}, false, add_value, tags);
      });
      const bool is_required = required.contains(*name);
      is_before_required |= is_required;
      State in_order = out_.call(one, later);
      if (!is_required && is_unordered) {
        free.push_back(out_.mark(bit, out_.call(one, again)));
        in_order = out_.mark(bit++, in_order);
        if (!is_before_required) continue;
      }
      later = is_required ? after_comma(in_order) : out_.any_of({after_comma(in_order), later});
      first = is_required ? in_order : out_.any_of({in_order, first});
    }
    if (has_free) out_.lead(any_free, out_.any_of(free));
    return first;
  }

  Automaton& out_;
  Characters quoted_;
  Characters plain_;
  State space_;
  JsonField root_ = kAnything;
  bool has_prefix_items_ = true;
  std::map<std::tuple<std::string, unsigned, bool>, State> rules_;
  std::map<std::tuple<Bound, Bound, bool>, State> numbers_;
  Level level_;
  size_t depth_ = 0;
  size_t path_bytes_ = 0;
  size_t exclusive_ = 0;
};

std::shared_ptr<const Automaton> compile(FunctionRef<State(Compiler&)> build) {
  const auto automaton = std::make_shared<Automaton>();
  Compiler compiler(*automaton);
  automaton->start = build(compiler);
  const Matcher first_step(automaton);  // If that fails, it does so now.
  return automaton;
}

}  // namespace

std::shared_ptr<const Automaton> compile_schema(const JsonField& schema) {
  return compile([&](Compiler& compiler) { return compiler.answer(schema); });
}

std::shared_ptr<const Automaton> compile_call(const std::vector<Callable>& tools, const CallSyntax& syntax) {
  return compile([&](Compiler& compiler) { return compiler.call(tools, syntax); });
}

}  // namespace zubda::grammar
