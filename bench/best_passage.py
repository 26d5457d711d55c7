"""How often a quantized reranker or embedder picks the original's passage, for questions in SQuAD's format.

An embedder chooses among all the paragraphs, and a reranker among those of the question's article.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from common import common_arguments, model_folder, run_for_json, work_folder


def main() -> None:
    parser = common_arguments(__doc__, rounds=1)
    parser.add_argument("--quantized", type=Path, required=True)
    parser.add_argument("--squad", type=Path, required=True, help="such as xquad.en.json")
    parser.add_argument("--every", type=int, default=1, help="take every Nth question")
    arguments = parser.parse_args()
    folder, work = model_folder(arguments.model), work_folder(arguments)
    articles = [article["paragraphs"] for article in json.loads(arguments.squad.read_bytes())["data"]]
    questions = [
        (asked["question"], [other["context"] for other in article])
        for article in articles
        for paragraph in article
        for asked in paragraph["qas"]
    ][:: arguments.every]

    def outputs(command: str, model: Path, rows: list[dict[str, str]]) -> Any:
        inputs, results = work / "inputs.jsonl", work / "outputs.npy"
        inputs.write_text("\n".join(map(json.dumps, rows)))
        run_for_json(
            arguments.zubda, command, model, inputs, "-o", results, f"--threads={arguments.threads}", "--json"
        )
        return np.load(results)

    def choices(model: Path) -> Any:
        if (folder / "1_Pooling").exists():
            passages = outputs(
                "embed", model, [{"text": each["context"]} for article in articles for each in article]
            )
            return (outputs("embed", model, [{"text": text} for text, _ in questions]) @ passages.T).argmax(
                axis=1
            )
        pairs = [{"text": text, "text_pair": passage} for text, passages in questions for passage in passages]
        ends = np.cumsum([len(passages) for _, passages in questions])
        return np.array(
            [scores.argmax() for scores in np.split(outputs("classify", model, pairs)[:, -1], ends[:-1])]
        )

    same = choices(folder) == choices(arguments.quantized)
    print(f"The same passage for {same.sum()} of {same.size} questions: {same.mean():.1%}")


if __name__ == "__main__":
    main()
