#include "text/tokenizer/rank_files.h"

#include <algorithm>
#include <utility>

#include "base/words.h"
#include "store/gguf/pre_tokenizers.h"
#include "text/tokenizer/bounds.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/step_fields.h"
#include "text/tokenizer/unicode.h"

namespace zubda::tokenization {
namespace {

/// Each costs a kilobyte while it loads. Tekken has 1,000.
constexpr int64_t kMaxSpecialTokens = 1 << 16;
/// What a tekken.json of version 7 or below means if it lists none.
constexpr std::string_view kOldTekkenSpecials =
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] "
    "[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] "
    "[/SYSTEM_PROMPT] [TOOL_CONTENT]";

std::string pattern_named(std::string_view name) {
  return gguf::find_pre_tokenizer(name).value_or(gguf::PreTokenizer()).splits.at(0);
}

/// Tokens in the order of their ids.
class RankList {
 public:
  explicit RankList(size_t expected) {
    vocabulary_.reserve(expected);
    scores_.reserve(expected);
  }

  size_t size() const { return vocabulary_.size(); }

  /// False if it is not base64.
  bool add(std::string_view base64) {
    const std::string bytes = from_base64(base64);
    single_bytes_ += bytes.size() == 1 ? 1 : 0;
    scores_.emplace_back(-static_cast<double>(size()));
    vocabulary_.emplace_back(spell_bytes(bytes), size());
    return !bytes.empty();
  }

  /// A `late` one is looked for only after a long text has been cut.
  void add_marker(std::string_view text, bool special, bool late = false) {
    scores_.emplace_back();
    vocabulary_.emplace_back(text, size());
    added_.emplace_back(Json::Object{{"content", text},
                                     {"special", special},
                                     {"normalized", late},
                                     {"single_word", false},
                                     {"lstrip", false},
                                     {"rstrip", false}});
  }

  Json describe(const std::string& file, const std::string& pattern, Json post_processor,
                bool cuts_long_text = false) {
    if (single_bytes_ < 256)
      fail("{} lacks a token for some bytes; copy it again from the model's repository", file);
    const Json::Object words = {{"type", "Split"},
                                {"pattern", Json::Object{{"Regex", pattern}}},
                                {"behavior", "Isolated"},
                                {"invert", false}};
    const Json::Object bytes = {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
    // The long lists are moved in, which an initializer list would not do.
    Json::Object model = {{"type", "BPE"}, {"ignore_merges", true}, {gguf::kCutsLongTextKey, cuts_long_text}};
    model.emplace_back("vocab", std::move(vocabulary_));
    model.emplace_back("scores", std::move(scores_));
    Json::Object root = {
        {"pre_tokenizer", Json::Object{{"type", "Sequence"}, {"pretokenizers", Json::Array{words, bytes}}}},
        {"post_processor", std::move(post_processor)},
        {"decoder", bytes}};
    root.emplace_back("added_tokens", std::move(added_));
    root.emplace_back("model", std::move(model));
    return root;
  }

 private:
  Json::Object vocabulary_;
  Json::Array scores_;
  Json::Array added_;
  size_t single_bytes_ = 0;
};

std::vector<std::string> tekken_specials(const JsonField& root) {
  std::vector<std::string> names;
  const JsonField listed = root["special_tokens"];
  const std::string& version = root["config"]["version"].string();
  if (!listed.present() && (version == "v1" || version == "v2" || version == "v3" || version == "v7")) {
    for (const std::string_view name : split(kOldTekkenSpecials, ' ')) names.emplace_back(name);
    return names;
  }
  for (const JsonField& token : listed.items()) {
    if (token["rank"].integer(0, kMaxSpecialTokens) != std::ssize(names))
      token["rank"].refuse(fmt::format("must be {}, its place in the list", names.size()));
    names.push_back(token["token_str"].string());
  }
  return names;
}

/// The file holds no expression for words. That is in the Python class, so only known classes will do.
void require_moonshot_class(const JsonField& config, const ModelSource& source) {
  const JsonField classes =
      config["auto_map"].is<Json::Object>() ? config["auto_map"]["AutoTokenizer"] : config["auto_map"];
  const std::vector<JsonField> listed = classes.one_or_many();
  const std::string name = (listed.empty() ? config["tokenizer_class"] : listed[0]).string_or("");
  const size_t repository = name.rfind("--");
  const std::string own = name.substr(repository == std::string::npos ? 0 : repository + 2);
  if (own == "tokenization_kimi.TikTokenTokenizer" || own == "tokenization_moonshot.TikTokenTokenizer")
    return;
  fail(
      "{} is read only if auto_map in tokenizer_config.json names the class of tokenization_kimi or "
      "tokenization_moonshot, but it names {}; convert the tokenizer to a tokenizer.json",
      source.name_of(kTiktokenFile), name.empty() ? "none" : quote(name));
}

Json* member_of(Json* object, std::string_view key) {
  return object != nullptr ? const_cast<Json*>(object->find(key)) : nullptr;
}

}  // namespace

Json describe_tekken(std::string text, const ModelSource& source) {
  const std::string file = source.name_of(kTekkenFile);
  const Json parsed = Json::parse(std::exchange(text, {}), file);
  const JsonField root(parsed, file);
  const JsonField config = root["config"];
  const std::string& pattern = config["pattern"].string();
  try {
    Pattern::regex(pattern);
  } catch (const Error& error) {
    config["pattern"].refuse(error.what());
  }
  std::vector<std::string> specials = tekken_specials(root);
  const size_t first = config["default_num_special_tokens"].integer(std::ssize(specials), kMaxSpecialTokens);
  const size_t total = config["default_vocab_size"].integer(static_cast<int64_t>(first), kMaxTokenId + 1);
  const auto bos = std::ranges::find(specials, "<s>") - specials.begin();
  if (bos == std::ssize(specials)) root["special_tokens"].refuse("lacks the token <s>");
  const Json::Array& tokens = root["vocab"].array();
  if (tokens.size() < total - first)
    root["vocab"].refuse(fmt::format("has {} tokens, but the config needs {}", tokens.size(), total - first));

  RankList list(total);
  while (specials.size() < first) specials.push_back(fmt::format("<SPECIAL_{}>", specials.size()));
  for (const std::string& name : specials) list.add_marker(name, true);
  for (size_t rank = 0; rank < total - first; ++rank) {
    const Json* given = tokens[rank].find("rank");
    const Json* bytes = tokens[rank].find("token_bytes");
    const auto* whole = given != nullptr ? given->get_if<int64_t>() : nullptr;
    const auto* real = given != nullptr ? given->get_if<double>() : nullptr;
    const bool in_place = whole != nullptr ? std::cmp_equal(*whole, rank)
                                           : real != nullptr && *real == static_cast<double>(rank);
    const auto* base64 = bytes != nullptr ? bytes->get_if<std::string>() : nullptr;
    if (!in_place || base64 == nullptr || !list.add(*base64))
      fail("{}: vocab[{}] must have that rank, and token_bytes in base64", file, rank);
  }
  constexpr std::string_view kBeginning =
      R"({{"type": "TemplateProcessing", "special_tokens": {{"bos": {{"ids": [{}]}}}},
           "single": [{{"SpecialToken": {{"id": "bos"}}}}, {{"Sequence": {{"id": "A"}}}}]}})";
  return list.describe(file, pattern, Json::parse(fmt::format(kBeginning, bos), ""));
}

Json describe_tiktoken(std::string_view text, const ModelSource& source) {
  constexpr size_t kReserved = 256;
  const std::string file = source.name_of(kTiktokenFile);
  const JsonField config = source.json("tokenizer_config.json");
  require_moonshot_class(config, source);
  const char line_end = text.find('\n') == text.npos ? '\r' : '\n';
  const size_t lines = std::ranges::count(text, line_end) + 1;
  if (lines > kMaxTokenId - kReserved) fail("{} has more than {} lines", file, kMaxTokenId - kReserved);

  RankList list(lines + kReserved);
  size_t number = 0;
  for (std::string_view line : split(text, line_end)) {
    ++number;
    if (line = trim(line); line.empty()) continue;
    const size_t space = std::min(line.find(' '), line.size());
    if (parse_as<size_t>(trim(line.substr(space))) != list.size() || !list.add(line.substr(0, space)))
      fail("{}, line {}: expected a token in base64 and its rank in order; copy the file again", file,
           number);
  }

  const JsonField named = config["added_tokens_decoder"];
  const size_t first = list.size();
  for (const Json::Member& member : named.object()) {
    if (const size_t id = parse_as<size_t>(member.first).value_or(0); id < first || id >= first + kReserved)
      fail(
          "{} has {} tokens, but {} names the id {} in added_tokens_decoder, which is not among the next {}; "
          "copy both files again",
          file, first, source.name_of("tokenizer_config.json"), quote(member.first), kReserved);
  }
  while (list.size() < first + kReserved) {
    const JsonField token = named[std::to_string(list.size())];
    list.add_marker(
        token.present() ? token["content"].string() : fmt::format("<|reserved_token_{}|>", list.size()),
        token["special"].boolean_or(true), /*late=*/!token.present());
  }
  return list.describe(file, pattern_named("kimi-k2"), {}, /*cuts_long_text=*/true);
}

void cut_long_text(const Passage& passage, FunctionRef<void(const Passage&)> visit) {
  constexpr size_t kLongestPart = 400'000;
  constexpr size_t kLongestRun = 25'000;
  size_t begin = 0;
  size_t run = 0;
  bool was_space = false;
  for (size_t at = 0, count = 0; passage.text.size() > kLongestRun && at < passage.text.size(); ++count) {
    const std::string_view character = first_character(passage.text.substr(at));
    // Python counts ASCII's four separators as space too.
    const bool is_space =
        leading_space_bytes(character) != 0 || (character[0] >= '\x1C' && character[0] <= '\x1F');
    if (is_space != std::exchange(was_space, is_space)) run = 0;
    if (run == kLongestRun || (count != 0 && count % kLongestPart == 0)) {
      visit(passage.slice(std::exchange(begin, at), at));
      run = 0;
    }
    ++run;
    at += character.size();
  }
  visit(passage.slice(begin, passage.text.size()));
}

void mend_tekken_pattern(Json& root, const ModelSource& source) {
  Json* steps = member_of(member_of(&root, "pre_tokenizer"), "pretokenizers");
  auto* list = steps != nullptr ? steps->get_if<Json::Array>() : nullptr;
  if (list == nullptr || list->empty()) return;
  Json* regex = member_of(member_of(list->data(), "pattern"), "Regex");
  const auto* pattern = regex != nullptr ? regex->get_if<std::string>() : nullptr;
  if (pattern == nullptr || *pattern != pattern_named("llama3")) return;
  const Json* mark = member_of(member_of(member_of(&root, "model"), "vocab"), "[INST]");
  if (mark == nullptr || mark->dump() != "3") return;
  const std::string family = source.json("config.json")["model_type"].string_or("");
  if (family.starts_with("mistral") || family.starts_with("ministral")) *regex = pattern_named("tekken");
}

}  // namespace zubda::tokenization
