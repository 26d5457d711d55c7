#include "quantize/gguf/vocabulary.h"

#include <unordered_map>

#include "base/error.h"
#include "base/words.h"
#include "store/gguf/pre_tokenizers.h"
#include "store/gguf/tokenizer_fields.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda::gguf {
namespace {

/// It has something for each way in which the known pre-tokenizers differ.
constexpr std::string_view kProbe =
    "She'LL say it's 1234567 or  42,5%;\n\n\tdon't camelCaseWord HTTPServer a/b//\n/c x=(y+z)*2!\r\n  \n"
    "naïve नमस्ते ที่นี่ 中文 abc中かなカ 한국어 مرحبا، ٣٤٥٦ … “q” #tag @you .net "
    "🙂🙂 "
    "$9.99 "
    " "
    " ";

std::vector<std::string> probe_words(const JsonField& pre_tokenizer) {
  std::vector<std::string> words;
  tokenization::PreTokenizer(pre_tokenizer).split({kProbe, {}, true}, [&](const tokenization::Passage& word) {
    words.emplace_back(word.text);
  });
  return words;
}

/// The step of this type, alone or in a sequence.
JsonField find_step(const JsonField& step, std::string_view type) {
  for (const JsonField& part : step["normalizers"].or_else(step["pretokenizers"]).one_or_many()) {
    if (JsonField found = find_step(part, type); found.present()) return found;
  }
  return step["type"].string_or("") == type ? step : step[""];
}

bool looks_like_control(std::string_view text) {
  return text == "<pad>" || text == "<mask>" || (text.starts_with("<|") && text.ends_with("|>")) ||
         (text.starts_with("<\uFF5C") && text.ends_with("\uFF5C>")) ||
         (text.starts_with("<unused") && text.ends_with('>'));
}

class VocabularyWriter {
 public:
  VocabularyWriter(const ModelSource& source, std::string_view architecture, size_t size, Metadata& metadata)
      : source_(source),
        architecture_(architecture),
        metadata_(metadata),
        tokenizer_(Tokenizer::load(source)),
        root_(Tokenizer::describe(source)),
        tokens_(size),
        types_(size, static_cast<int32_t>(TokenType::kUnused)) {}

  void write() {
    if (root_["model"]["type"].string_or("BPE") != "BPE" || root_["model"]["vocab"].is<Json::Array>())
      root_["model"]["type"].refuse("is not BPE, which GGUF needs; give a folder as the output");
    const bool marks_spaces = root_["model"]["byte_fallback"].boolean_or(false);
    read_tokens(marks_spaces);
    marks_spaces ? write_sentence_piece() : write_byte_level();
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (tokens_[id].empty()) tokens_[id] = fmt::format("[PAD{}]", id);
    }
    set("tokens", tokens_);
    set("token_type", types_);
    if (find_step(root_["normalizer"], "NFC").present()) set("normalizer.nfc", true);
    write_roles();
  }

 private:
  void set(std::string_view key, const auto& value) {
    metadata_.set(fmt::format("tokenizer.ggml.{}", key), value);
  }

  void place(const std::string& text, size_t id, TokenType type) {
    if (id >= tokens_.size()) return;  // The model has no row for it.
    tokens_[id] = text;
    types_[id] = static_cast<int32_t>(type);
    ids_[text] = id;
  }

  void read_tokens(bool marks_spaces) {
    for (const auto& [text, id] : root_["model"]["vocab"].object()) {
      const bool is_byte = marks_spaces && text.size() == 6 && text.starts_with("<0x") && text.ends_with('>');
      place(text, *id.get_if<int64_t>(), is_byte ? TokenType::kByte : TokenType::kNormal);
    }
    for (const JsonField& added : root_["added_tokens"].one_or_many()) {
      const std::string& text = added["content"].string();
      const bool is_control = added["special"].boolean_or(false) || looks_like_control(text);
      // llama.cpp's reader of Gemma 4's answers must see these.
      const bool is_shown = architecture_ == "gemma4" &&
                            (text == "<|\"|>" || text.find("channel") != text.npos ||
                             text.find("tool_call") != text.npos || text.find("tool_response") != text.npos);
      const bool is_unknown = marks_spaces && text == root_["model"]["unk_token"].string_or("");
      place(text, static_cast<size_t>(tokenizer_.find(text).value_or(-1)),
            is_unknown                ? TokenType::kUnknown
            : is_control && !is_shown ? TokenType::kControl
                                      : TokenType::kUserDefined);
    }
  }

  /// A tokenizer that lists none merges by rank, so each token is the merge of any two that spell it.
  std::vector<std::string> read_merges() const {
    std::vector<std::string> merges;
    if (const JsonField listed = root_["model"]["merges"]; listed.present()) {
      for (const Json& merge : listed.array()) {
        const auto* pair = merge.get_if<Json::Array>();
        merges.push_back(pair == nullptr
                             ? *merge.get_if<std::string>()
                             : *(*pair)[0].get_if<std::string>() + ' ' + *(*pair)[1].get_if<std::string>());
      }
      return merges;
    }
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const std::string& text = tokens_[id];
      for (size_t cut = 1; types_[id] == static_cast<int32_t>(TokenType::kNormal) && cut < text.size();
           ++cut) {
        if (ids_.contains(text.substr(0, cut)) && ids_.contains(text.substr(cut)))
          merges.push_back(text.substr(0, cut) + ' ' + text.substr(cut));
      }
    }
    return merges;
  }

  /// Of the names that cut the probe as this tokenizer does, the one that implies most of its other traits.
  std::string_view choose_name() const {
    const std::vector<std::string> words = probe_words(root_["pre_tokenizer"]);
    const unsigned traits = (tokenizer_.beginning_token() ? kAddsBos : 0) |
                            (root_["model"]["ignore_merges"].boolean_or(false) ? kWholeWords : 0) |
                            (find_step(root_["normalizer"], "NFC").present() ? kComposes : 0);
    std::pair<unsigned, std::string_view> best = {~0U, ""};
    for (const std::string_view name : pre_tokenizer_names()) {
      const PreTokenizer named = find_pre_tokenizer(name).value_or(PreTokenizer());
      const Json steps = Json::Object{{"type", "Sequence"}, {"pretokenizers", named.steps()}};
      const unsigned unlike = (named.traits ^ traits) & (kAddsBos | kWholeWords | kComposes);
      const unsigned cost = (unlike & kWholeWords) != 0 ? 8 + unlike : unlike;
      if (!named.has(kMarksSpaces) && cost < best.first && probe_words({steps, ""}) == words)
        best = {cost, name};
    }
    if (best.second.empty())
      root_["pre_tokenizer"].refuse("is none of those that llama.cpp knows; give a folder as the output");
    // Several names stand for one pre-tokenizer. These families have their own.
    const std::tuple<std::string_view, std::string_view, std::string_view> own[] = {
        {"granite", "gpt-2", "refact"}, {"lfm2", "llama-bpe", "lfm2"}, {"glm", "smaug-bpe", "glm4"}};
    for (const auto& [family, usual, name] : own) {
      if (architecture_.starts_with(family) && best.second == usual) return name;
    }
    return best.second;
  }

  void write_byte_level() {
    set("model", "gpt2");
    set("pre", choose_name());
    set("merges", read_merges());
  }

  /// llama.cpp merges by score, so a token's score falls with the place of its first merge.
  void write_sentence_piece() {
    const std::vector<std::string> merges = read_merges();
    std::vector<float> scores(tokens_.size(), -static_cast<float>(merges.size()));
    for (size_t rank = merges.size(); rank-- > 0;) {
      std::string text = merges[rank];
      const auto found = ids_.find(text.erase(text.find(' ', 1), 1));
      if (found != ids_.end()) scores[found->second] = -static_cast<float>(rank);
    }
    set("scores", scores);
    const JsonField metaspace = find_step(root_["pre_tokenizer"], "Metaspace");
    const std::string scheme = metaspace["prepend_scheme"].string_or("always");
    set("add_space_prefix",
        metaspace.present() ? scheme != "never" : find_step(root_["normalizer"], "Prepend").present());
    if (metaspace.present()) set("metaspace.prepend_scheme", scheme.c_str());
    set("model", architecture_ == "gemma4" ? "gemma4" : "llama");
    architecture_ == "gemma4" ? set("merges", merges) : set("pre", "default");
  }

  void write_roles() {
    const JsonField settings = source_.json("tokenizer_config.json");
    const JsonField& config = source_.config();
    // Without this, llama.cpp may drop spaces before punctuation.
    set("clean_spaces", settings["clean_up_tokenization_spaces"].boolean_or(false));
    std::map<std::string_view, size_t> roles;
    for (const auto& [key, name] : {std::pair("bos", "bos"),
                                    {"eos", "eos"},
                                    {"unknown", "unk"},
                                    {"seperator", "sep"},
                                    {"padding", "pad"},
                                    {"mask", "mask"}}) {
      const JsonField token = settings[fmt::format("{}_token", name)];
      const auto found =
          ids_.find(token.is<Json::Object>() ? token["content"].string() : token.string_or(""));
      const std::string id_key = fmt::format("{}_token_id", name);
      const std::vector<JsonField> ids = config[id_key].or_else(config["text_config"][id_key]).one_or_many();
      if (found != ids_.end() || !ids.empty())
        roles[key] = found != ids_.end() ? found->second : ids[0].integer(-1, INT32_MAX);
    }
    const std::vector<TokenId> around = tokenizer_.add_special_tokens({-1});
    if (around.front() != -1) roles["bos"] = around.front();
    if (around.back() != -1) roles["eos"] = around.back();
    set("add_bos_token", around.front() != -1);
    set("add_eos_token", around.back() != -1);
    // An answer may end with other tokens too.
    for (const JsonField& id : source_.json("generation_config.json")["eos_token_id"].one_or_many()) {
      const auto token = static_cast<size_t>(id.integer(0, INT32_MAX));
      for (const char* role : {"eos", "eot", "eom"}) {
        if (roles.try_emplace(role, token).first->second == token) break;
      }
    }
    for (const auto& [role, id] : roles) {
      if (id < tokens_.size()) set(fmt::format("{}_token_id", role), id);
    }
  }

  const ModelSource& source_;
  std::string_view architecture_;
  Metadata& metadata_;
  Tokenizer tokenizer_;
  JsonField root_;
  std::vector<std::string> tokens_;
  std::vector<int32_t> types_;
  std::unordered_map<std::string, size_t> ids_;
};

void describe_templates(const ModelSource& source, Metadata& metadata) {
  const std::optional<ChatTemplate> templates = ChatTemplate::load(source);
  if (!templates) return;
  std::vector<std::string> names;
  for (const auto& [name, text] : templates->sources()) {
    if (name != "default") names.push_back(name);
    metadata.set(name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name,
                 text.c_str());
  }
  if (!names.empty()) metadata.set("tokenizer.chat_templates", names);
}

void describe_sampling(const JsonField& given, Metadata& metadata) {
  if (const JsonField penalty = given["repetition_penalty"]; penalty.present())
    metadata.set("general.sampling.penalty_repeat", penalty.number());
  if (!given["do_sample"].boolean_or(false)) return;
  metadata.set("general.sampling.temp", given["temperature"].number_or(1));
  if (given["top_k"].present())
    metadata.set_signed("general.sampling.top_k",
                        static_cast<int32_t>(given["top_k"].integer(-1, INT32_MAX)));
  for (const char* key : {"top_p", "min_p"}) {
    if (given[key].present()) metadata.set(fmt::format("general.sampling.{}", key), given[key].number());
  }
}

}  // namespace

void describe_vocabulary(const ModelSource& source, std::string_view architecture, size_t size,
                         Metadata& metadata) {
  VocabularyWriter(source, architecture, size, metadata).write();
  describe_templates(source, metadata);
  describe_sampling(source.json("generation_config.json"), metadata);
}

void require_same_tokens(const ModelSource& source, const ModelSource& read_back) {
  const auto ids_in = [](const ModelSource& model) {
    const Tokenizer tokenizer = Tokenizer::load(model);
    return tokenizer.add_special_tokens(tokenizer.encode(kProbe));
  };
  if (ids_in(source) != ids_in(read_back))
    fail(
        "GGUF cannot hold the tokenizer of {}, so llama.cpp would give other tokens; give a folder as the "
        "output",
        source.name());
}

}  // namespace zubda::gguf
