#include "store/gguf/pre_tokenizers.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/words.h"

// The names are llama.cpp's. The expressions are those that each model publishes with its tokenizer.
namespace zubda::gguf {
namespace {

constexpr std::string_view kContraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr std::string_view kWordOpener = R"([^\r\n\p{L}\p{N}]?)";
constexpr std::string_view kSpaceRuns = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kThreeDigits = R"(\p{N}{1,3})";
constexpr std::string_view kMarksToLineEnd = R"( ?[^\s\p{L}\p{N}]+[\r\n]*)";
constexpr std::string_view kMarksToSlash = R"( ?[^\s\p{L}\p{N}]+[\r\n/]*)";
/// DeepSeek LLM's list of the letters that have a case.
constexpr std::string_view kCasedLetters =
    R"(\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF)"
    R"(\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5)"
    R"(\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-)"
    R"(\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D)"
    R"(\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-)"
    R"(\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113)"
    R"(\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139\u213C-\u213F\u2145-\u2149)"
    R"(\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-\uA69B)"
    R"(\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-)"
    R"(\uFF5A\x{10400}-\x{1044F}\x{104B0}-\x{104D3}\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-)"
    R"(\x{10CF2}\x{118A0}-\x{118DF}\x{1E900}-\x{1E943}]+)";

/// GPT-4's expression, and its variants.
std::string plain_words(std::string_view digits, std::string_view marks = kMarksToLineEnd,
                        std::string_view letter = R"(\p{L})") {
  return fmt::format("{}|{}{}+|{}|{}|{}", kContraction, kWordOpener, letter, digits, marks, kSpaceRuns);
}

/// GPT-4o's, in which a capital begins a new word, and its variants.
std::string cased_words(std::string_view digits, std::string_view marks, bool contractions,
                        std::string_view except = "") {
  const std::string upper = fmt::format(R"([\p{{Lu}}\p{{Lt}}\p{{Lm}}\p{{Lo}}\p{{M}}{}])", except);
  const std::string lower = fmt::format(R"([\p{{Ll}}\p{{Lm}}\p{{Lo}}\p{{M}}{}])", except);
  return fmt::format("{0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}|{5}|{6}", kWordOpener, upper, lower,
                     contractions ? fmt::format("{}?", kContraction) : "", digits, marks, kSpaceRuns);
}

std::vector<std::pair<std::string_view, PreTokenizer>> all_pre_tokenizers() {
  const std::string digit(kEachDigit);
  const std::string gpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  const std::string gpt4 = plain_words(kThreeDigits);
  const std::string bloom = R"( ?[^(\s|.,!?\u2026\u3002\uFF0C\u3001\u0964\u06D4\u060C)]+)";
  const std::string east_asian = R"([\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+)";
  return {
      {"gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 jais trillion granite-docling", {{gpt2}}},
      {"olmo mpt", {{gpt2}, kComposes}},
      {"smollm refact starcoder codeshell exaone minerva-7b mellum2", {{digit, gpt2}}},
      {"command-r", {{digit, gpt2}, kComposes}},
      {"falcon", {{R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9][0-9][0-9]"}}},
      {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2", {{gpt4}, kWholeWords | kAddsBos}},
      {"smaug-bpe glm4 glm5", {{gpt4}, kWholeWords}},
      {"dbrx chatglm-bpe", {{gpt4}}},
      {"minicpm5", {{std::string(kThreeDigits), plain_words(R"(\p{N}+)")}, kWholeWords}},
      {"qwen2 deepseek-r1-qwen", {{plain_words(digit)}, kComposes}},
      {"megrez stablelm2 hunyuan solar-open grok-2 kormo", {{plain_words(digit)}}},
      {"bailingmoe bailingmoe2 llada-moe", {{plain_words(digit)}}},
      {"qwen35", {{plain_words(digit, R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)", R"([\p{L}\p{M}])")}}},
      {"seed-coder", {{plain_words(digit, R"( ?[^\s\p{L}\p{N}]+)")}}},
      {"tekken pixtral", {{cased_words(digit, kMarksToSlash, false)}, kWholeWords | kAddsBos}},
      {"gpt-4o llama4 kanana2 minimax-m2", {{cased_words(kThreeDigits, kMarksToSlash, true)}}},
      {"kimi-k2",
       {{R"(\p{Han}+|)" + cased_words(kThreeDigits, kMarksToLineEnd, true, R"(&&[^\p{Han}])")},
        kWholeWords | kIsMoonshots}},
      {"deepseek-llm",
       {{R"([\r\n])", std::string(kCasedLetters),
         R"(\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+)", R"(\s+$)", east_asian,
         R"(\p{N}+)"}}},
      {"deepseek-coder", {{R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", east_asian, digit}}},
      {"deepseek-v3 hunyuan-dense joyai-llm",
       {{std::string(kThreeDigits), R"([\u4E00-\u9FA5\u3040-\u30FF]+)",
         R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)" +
             std::string(kSpaceRuns)}}},
      {"bloom poro-chat gpt3-finnish", {{bloom}}},
      {"viking", {{bloom, digit}}},
      {"gemma4 granite-embed-multi-311m", {{}, kMarksSpaces | kAddsBos}},
  };
}

}  // namespace

Json::Array PreTokenizer::steps() const {
  using Object = Json::Object;
  Json::Array all;
  for (const std::string_view expression : splits) {
    all.emplace_back(expression == kEachDigit ? Object{{"type", "Digits"}, {"individual_digits", true}}
                                              : Object{{"type", "Split"},
                                                       {"pattern", Object{{"Regex", expression}}},
                                                       {"behavior", "Isolated"},
                                                       {"invert", false}});
  }
  all.emplace_back(Object{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}});
  return all;
}

std::vector<std::string_view> pre_tokenizer_names() {
  std::vector<std::string_view> usual;
  for (const auto& row : all_pre_tokenizers()) usual.push_back(split(row.first, ' ')[0]);
  return usual;
}

std::optional<PreTokenizer> find_pre_tokenizer(std::string_view name) {
  for (const auto& [names, pre_tokenizer] : all_pre_tokenizers()) {
    if (std::ranges::count(split(names, ' '), name) != 0) return pre_tokenizer;
  }
  return std::nullopt;
}

}  // namespace zubda::gguf
