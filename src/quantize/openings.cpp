#include "quantize/openings.h"

#include <random>

namespace zubda {
namespace {

constexpr std::string_view kQuestions[] = {
    "Explain how vaccines train the immune system, and why some need a second dose.",
    "Write a Python function that merges overlapping intervals, with tests.",
    "A train leaves at 9:40 and covers 210 km at 84 km/h. When does it arrive? Work step by step.",
    "Escribe una carta a tu casero para pedirle que repare la calefacción.",
    "My bread comes out dense every time. What could be wrong, and what should I try first?",
    "请介绍一下长江沿岸的几座重要城市，以及它们各自的特点。",
    "Turn this into JSON, then write an SQL query that sums the prices: two lamps at 19.50, one desk at 140.",
    "Write a short story about a lighthouse keeper who receives a strange letter."};

/// A model goes on in the language that it is given, if it knows it. If not, these tokens at least are seen.
// NOLINTBEGIN(bugprone-suspicious-missing-comma): long texts take several lines.
constexpr std::string_view kForeignTexts[] = {
    "تقع مدينة القاهرة على ضفاف نهر النيل، وهي من أكبر المدن في أفريقيا. وقد شهدت خلال القرن الماضي نموا "
    "سريعا في عدد "
    "السكان، مما دفع الحكومة إلى بناء مدن جديدة في الصحراء. ويرى المؤرخون أن",
    "在过去的二十年里，许多城市修建了地铁和高速铁路，人们的出行方式因此发生了很大的变化。研究人员发现，",
    "Im neunzehnten Jahrhundert veränderte die Eisenbahn das Leben auf dem Land. Viele Dörfer, die zuvor",
    "В начале двадцатого века учёные впервые измерили расстояние до соседних галактик. Это открытие",
    "Le conseil municipal s'est réuni mardi soir pour examiner le budget de l'année prochaine. Selon la "
    "maire,",
    "日本の四季は地域によって大きく異なります。北海道では冬が長く、雪が多いため、",
    "भारत में मानसून जून के महीने में आता है और किसानों के लिए बहुत महत्वपूर्ण होता है। वैज्ञानिकों का कहना है कि",
    "A floresta amazônica abriga milhões de espécies, muitas das quais ainda não foram descritas. Nos "
    "últimos anos,"};

constexpr std::string_view kPrograms[] = {
    "import argparse\nimport json\nfrom pathlib import Path\n\n\ndef load_records(path: Path) -> "
    "list[dict]:\n",
    "#include <stdio.h>\n#include <stdlib.h>\n\ntypedef struct node {\n",
    "import { useEffect, useState } from \"react\";\n\nexport function SearchBox({ onResults }) {\n",
    "#!/bin/bash\n# Backs up each database, and removes copies older than a week.\nset -euo pipefail\n"};
// NOLINTEND(bugprone-suspicious-missing-comma)

}  // namespace

Openings::Openings(const ModelSource& source, const Tokenizer& tokenizer, size_t vocabulary)
    : tokenizer_(tokenizer), vocabulary_(vocabulary), template_(ChatTemplate::load(source)) {}

Tokens Openings::at(size_t index, size_t most) const {
  // Of each eight: three of prose, two chats, two in other languages, and a program.
  const size_t kind = index % 8;
  const size_t round = index / 8 + 3;
  std::string text;
  if (kind == 1 || kind == 5) {
    text = kQuestions[(2 * round + kind / 4) % std::size(kQuestions)];
    ChatRequest chat;
    chat.messages.emplace_back(Json::Object{{"role", "user"}, {"content", text}});
    text = template_ ? template_->render(chat).text : text + "\n\n";
  }
  if (kind == 2 || kind == 6) text = kForeignTexts[(2 * round + kind / 4) % std::size(kForeignTexts)];
  if (kind == 3) text = kPrograms[round % std::size(kPrograms)];
  Tokens tokens = tokenizer_.encode(text);
  std::erase_if(tokens, [&](TokenId token) { return static_cast<size_t>(token) >= vocabulary_; });
  if (tokens.empty()) {
    // A different first word keeps the prose from all being alike. Low ids are common words.
    std::mt19937_64 random(index);
    tokens.push_back(static_cast<TokenId>(vocabulary_ / 100 + random() % divide_up(vocabulary_, 4)));
  }
  if (const auto beginning = tokenizer_.beginning_token(); beginning && tokens[0] != *beginning)
    tokens.insert(tokens.begin(), *beginning);
  tokens.resize(std::min(tokens.size(), most));
  return tokens;
}

}  // namespace zubda
