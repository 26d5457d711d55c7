#include "store/gguf/tokenizer_fields.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/error.h"
#include "base/utf8.h"
#include "base/words.h"
#include "store/gguf/pre_tokenizers.h"

namespace zubda::gguf {
namespace {

using Object = Json::Object;
using Tokens = std::vector<std::string_view>;

/// SentencePiece's space.
constexpr std::string_view kSpaceMark = "\u2581";
/// Each costs a kilobyte while it loads. Gemma 3 has 6,415.
constexpr size_t kMaxAddedTokens = 1 << 18;

bool flag_or(const Header& header, std::string_view name, bool fallback) {
  const Field field = header[fmt::format("tokenizer.ggml.{}", name)];
  return field.present() ? field.boolean() : fallback;
}

std::vector<double> number_for_each_token(const Field& field, size_t tokens) {
  std::vector<double> numbers = field.numbers();
  if (numbers.size() < tokens)
    field.refuse(fmt::format("has {} items for {} tokens", numbers.size(), tokens));
  numbers.resize(tokens);
  return numbers;
}

bool lies_between(std::string_view text, std::string_view opens, std::string_view closes) {
  return text.starts_with(opens) && text.substr(opens.size()).ends_with(closes);
}

/// The converter makes a control token of any that looks like one, and of all that Kimi adds, while older
/// converters left many real ones user-defined. So the names of those tokens must tell which are part of an
/// answer's text: the marks around calls, reasoning and code, and punctuation such as Gemma 4's <|"|>.
void mend_guessed_types(const Tokens& tokens, bool all_are_guessed, std::span<TokenType> types) {
  std::vector<size_t> guessed;
  for (size_t id = 0; id < tokens.size(); ++id) {
    const std::string_view text = tokens[id];
    const bool has_bars = lies_between(text, "<|", "|>");
    if (types[id] == TokenType::kUserDefined && has_bars) types[id] = TokenType::kControl;
    if (types[id] != TokenType::kControl) continue;
    // Gemma's spare tokens are text, and MedGemma puts two of them around its reasoning.
    if (lies_between(text, "<unused", ">") ||
        (has_bars && text.size() == 5 && std::ispunct(text[2] & 0xFF) != 0)) {
      types[id] = TokenType::kUserDefined;
    } else if (all_are_guessed || has_bars || lies_between(text, "<\uFF5C", "\uFF5C>")) {
      guessed.push_back(id);
    }
  }
  for (const std::string_view words : {"tool", "think thought", "fim repo_name file_sep"}) {
    const std::vector<std::string_view> kin = split(words, ' ');
    std::vector<size_t> marks;
    std::ranges::copy_if(guessed, std::back_inserter(marks), [&](size_t id) {
      const std::string name = lower_case(tokens[id]);
      return std::ranges::any_of(kin, [&](std::string_view word) { return name.find(word) != name.npos; });
    });
    // A lone one encloses nothing. It is a signal, as are Granite 3's <|tool_call|> and Gemma 4's <|think|>.
    if (marks.size() == 1) continue;
    for (const size_t id : marks) types[id] = TokenType::kUserDefined;
  }
}

std::vector<TokenType> read_types(const Header& header, const Tokens& tokens, const PreTokenizer& named) {
  std::vector<TokenType> types(tokens.size(), TokenType::kNormal);
  if (const Field field = header["tokenizer.ggml.token_type"]; field.present()) {
    std::ranges::transform(number_for_each_token(field, tokens.size()), types.begin(), [&](double type) {
      if (type >= 0 && type <= static_cast<int>(TokenType::kByte)) return static_cast<TokenType>(type);
      field.refuse(fmt::format("has the unknown type {}", type));
    });
  }
  mend_guessed_types(tokens, named.has(kIsMoonshots), types);
  for (const char* role : {"bos", "eos", "eot", "eom"}) {
    const std::optional<size_t> id = special_token_id(header, role);
    if (id && tokens[*id].starts_with('<') && tokens[*id].ends_with('>')) types[*id] = TokenType::kControl;
  }
  return types;
}

std::vector<float> read_scores(const Header& header, const Tokens& tokens, std::span<const TokenType> types) {
  const Field field = header["tokenizer.ggml.scores"];
  const std::vector<double> given = number_for_each_token(field, tokens.size());
  // A model that had no tokenizer.model gets one score for all. SentencePiece numbers its tokens by falling
  // score, except that runs of spaces merge last.
  const bool lost = std::ranges::count(given, given.front()) == std::ssize(given);
  std::vector<float> scores(tokens.size(), NAN);
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (types[id] != TokenType::kNormal && types[id] != TokenType::kUserDefined) continue;
    if (std::isnan(given[id])) field.refuse(fmt::format("has no number for token {}", id));
    const bool last = lost && tokens[id].starts_with("\u2581\u2581") && tokens[id].ends_with(kSpaceMark);
    scores[id] = static_cast<float>(last   ? -1e9
                                    : lost ? -static_cast<double>(id)
                                           : std::clamp(given[id], -1e38, 1e38));
  }
  return scores;
}

/// GGUF cannot say that a token swallows the space beside it. Phi's do, and one token tells their
/// vocabularies.
Json list_added_tokens(const Field& field, const Tokens& tokens, std::span<const TokenType> types) {
  const auto has = [&](size_t id, std::string_view text) { return id < tokens.size() && tokens[id] == text; };
  const bool is_phi3 = has(32002, "<|placeholder1|>");
  const bool is_phi4 = has(100266, "<|im_sep|>");
  const bool is_phi4_mini = has(200019, "<|assistant|>");
  Json::Array added;
  for (size_t id = 0; id < tokens.size(); ++id) {
    const std::string_view text = tokens[id];
    const bool special = types[id] == TokenType::kControl || types[id] == TokenType::kUnknown;
    if (text.empty() || (!special && types[id] != TokenType::kUserDefined)) continue;
    if (added.size() == kMaxAddedTokens)
      field.refuse(fmt::format("has more than {} control and user-defined tokens", kMaxAddedTokens));
    const bool lstrip = is_phi4 && id >= 100256;
    const bool rstrip = lstrip || (is_phi4_mini && id >= 200019) ||
                        (is_phi3 && text != "<unk>" && text != "<s>" && text != "<|endoftext|>");
    added.emplace_back(Object{{"id", id},
                              {"content", text},
                              {"single_word", false},
                              {"lstrip", lstrip},
                              {"rstrip", rstrip},
                              {"normalized", false},
                              {"special", special}});
  }
  return added;
}

/// What goes around a text.
Json make_template(const Header& header, const Tokens& tokens, bool adds_bos) {
  Json::Array single;
  Object special_tokens;
  const auto add = [&](const std::string& role, bool by_default) {
    if (!flag_or(header, "add_" + role + "_token", by_default)) return;
    const std::optional<size_t> id = special_token_id(header, role);
    if (!id) {
      header["tokenizer.ggml." + role + "_token_id"].refuse(
          "names no token, but that token is to be added; convert the model again with a current llama.cpp");
    }
    single.emplace_back(Object{{"SpecialToken", Object{{"id", role}, {"type_id", 0}}}});
    special_tokens.emplace_back(
        role, Object{{"id", role}, {"ids", Json::Array(1, *id)}, {"tokens", Json::Array(1, tokens[*id])}});
  };
  add("bos", adds_bos);
  single.emplace_back(Object{{"Sequence", Object{{"id", "A"}, {"type_id", 0}}}});
  add("eos", false);
  return Object{{"type", "TemplateProcessing"},
                {"single", single},
                {"pair", single},
                {"special_tokens", special_tokens}};
}

/// The steps between a text and its words, and back.
struct Stages {
  Json::Array normalizers;
  Json::Array pre_tokenizers;
  Json::Array decoders;

  void spell_bytes(const PreTokenizer& named) {
    pre_tokenizers = named.steps();
    decoders = {pre_tokenizers.back()};
  }

  void mark_spaces(const Header& header, bool prefix_by_default) {
    const auto replace = [](std::string_view from, std::string_view to) {
      return Object{{"type", "Replace"}, {"pattern", Object{{"String", from}}}, {"content", to}};
    };
    const Field field = header["tokenizer.ggml.metaspace.prepend_scheme"];
    const std::string_view scheme = field.present() ? field.string() : "";
    if (field.present() && scheme != "always" && scheme != "first" && scheme != "never")
      field.refuse(fmt::format("is {}, but must be always, first or never", quote(scheme)));
    const bool prefix =
        scheme != "never" && flag_or(header, "add_space_prefix", prefix_by_default || field.present());
    if (prefix && field.present()) {
      pre_tokenizers.emplace_back(Object{
          {"type", "Metaspace"}, {"replacement", kSpaceMark}, {"prepend_scheme", scheme}, {"split", false}});
    } else {
      if (prefix) normalizers.emplace_back(Object{{"type", "Prepend"}, {"prepend", kSpaceMark}});
      normalizers.emplace_back(replace(" ", kSpaceMark));
    }
    decoders = {replace(kSpaceMark, " "), Object{{"type", "ByteFallback"}}, Object{{"type", "Fuse"}}};
    if (prefix) decoders.emplace_back(Object{{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
};

PreTokenizer choose_pre_tokenizer(const Header& header) {
  const Field model = header["tokenizer.ggml.model"];
  if (model.string() == "llama") return {.traits = kMarksSpaces | kAddsBos};
  if (model.string() == "gemma4") return *find_pre_tokenizer("gemma4");
  if (model.string() != "gpt2") {
    model.refuse(
        fmt::format("is {}, but Zubda reads only gpt2, gemma4 and llama; use the model's safetensors",
                    quote(model.string())));
  }
  const Field name = header["tokenizer.ggml.pre"];
  // The converter's test text does not tell Granite 3 from Refact, which also sets each digit apart.
  const bool is_granite =
      name.string() == "refact" && header["general.architecture"].string().starts_with("granite");
  if (const auto named = find_pre_tokenizer(is_granite ? "gpt-2" : name.string())) return *named;
  name.refuse(fmt::format("is {}, a pre-tokenizer that Zubda does not know; use the model's safetensors",
                          quote(name.string())));
}

}  // namespace

std::optional<size_t> special_token_id(const Header& header, std::string_view role) {
  const size_t tokens = header[kTokensKey].size();
  const Field field = header[fmt::format("tokenizer.ggml.{}_token_id", role)];
  // Some writers say "none" with an id that no token has, such as -1.
  double id = field.present() ? field.number() : -1;
  if (!field.present() && header["tokenizer.ggml.model"].string() == "llama")
    id = role == "unknown" ? 0 : role == "bos" ? 1 : role == "eos" ? 2 : -1;
  if (id >= 0 && id < static_cast<double>(tokens)) return static_cast<size_t>(id);
  return std::nullopt;
}

TokenizerFields::TokenizerFields(const Header& header)
    : tokens_(header[kTokensKey]), merges_(header["tokenizer.ggml.merges"]) {
  const PreTokenizer named = choose_pre_tokenizer(header);
  for (const char* name : {"normalizer.lowercase", "normalizer.strip_accents", "remove_extra_whitespaces"}) {
    if (flag_or(header, name, false))
      header[fmt::format("tokenizer.ggml.{}", name)].refuse("is not supported; use the model's safetensors");
  }
  tokens = tokens_.strings();
  if (tokens.empty()) tokens_.refuse("has no tokens");
  const std::vector<TokenType> types = read_types(header, tokens, named);
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (find_invalid_utf8(tokens[id]) != std::string_view::npos)
      tokens_.refuse(fmt::format("has a token that is not valid UTF-8, with the id {}", id));
    if (tokens[id].starts_with("[PAD") && tokens[id] == fmt::format("[PAD{}]", id)) tokens[id] = {};
  }
  if (header["tokenizer.ggml.model"].string() == "llama") scores = read_scores(header, tokens, types);

  Stages stages;
  if (flag_or(header, "normalizer.nfc", named.has(kComposes)))
    stages.normalizers.emplace_back(Object{{"type", "NFC"}});
  Object model = {
      {"type", "BPE"}, {"byte_fallback", named.has(kMarksSpaces)}, {"ignore_merges", named.has(kWholeWords)}};
  if (named.has(kIsMoonshots)) model.emplace_back(kCutsLongTextKey, true);
  if (named.has(kMarksSpaces)) {
    stages.mark_spaces(header, /*prefix_by_default=*/!scores.empty());
    if (const std::optional<size_t> id = special_token_id(header, "unknown"))
      model.insert(model.end(), {{"unk_token", tokens[*id]}, {"fuse_unk", true}});
  } else {
    stages.spell_bytes(named);
  }
  const auto sequence = [](const char* key, Json::Array& list) {
    return list.empty() ? Json() : Object{{"type", "Sequence"}, {key, std::move(list)}};
  };
  steps.emplace_back("added_tokens", list_added_tokens(tokens_, tokens, types));
  steps.emplace_back("normalizer", sequence("normalizers", stages.normalizers));
  steps.emplace_back("pre_tokenizer", sequence("pretokenizers", stages.pre_tokenizers));
  steps.emplace_back("post_processor", make_template(header, tokens, named.has(kAddsBos)));
  steps.emplace_back("decoder", sequence("decoders", stages.decoders));
  steps.emplace_back("model", std::move(model));
}

void TokenizerFields::for_each_merge(FunctionRef<void(std::string_view, std::string_view)> visit) const {
  if (!scores.empty()) return;
  merges_.for_each_string([&](std::string_view merge) {
    const size_t space = merge.find(' ', 1);
    if (space == std::string_view::npos)
      merges_.refuse(fmt::format("holds {}, which is not a pair of tokens", quote(merge)));
    visit(merge.substr(0, space), merge.substr(space + 1));
  });
}

void TokenizerFields::refuse_repeated(std::string_view token) const {
  tokens_.refuse(fmt::format("has {} twice; convert the model again with a current llama.cpp", quote(token)));
}

}  // namespace zubda::gguf
