"""Reranking, token labels and extractive answers."""

import library_nets as nets
import numpy as np
import pytest
import tiny_encoders as tiny
from servers import Server
from tokenizers import Tokenizer, decoders
from tokenizers.implementations import BertWordPieceTokenizer

QUERY = "the ferry?"


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def test_passages_are_sorted_by_their_pairs_scores(zubda, net, outputs):
    pairs = [word for text in tiny.TEXTS for word in ("--text", QUERY, "--text-pair", text)]
    logits = outputs("classify", *net("reranker"), *pairs)[:, 0]
    results = zubda.json("rerank", *net("reranker"), QUERY, *tiny.TEXTS, "--top", 3)["results"]
    best = np.argsort(-logits)[:3]
    assert [(each["index"], each["input"]) for each in results] == [
        (index, tiny.TEXTS[index]) for index in best
    ]
    np.testing.assert_allclose(
        [each["relevance_score"] for each in results], 1 / (1 + np.exp(-logits[best])), atol=1e-6
    )
    assert zubda.json("rerank", *net("reranker"), *nets.PAIR)["results"][0]["logit"] == pytest.approx(
        nets.stored()["outputs reranker"], abs=1e-5
    )

    with Server(zubda.path, *net("reranker")) as server:
        documents = [{"text": tiny.TEXTS[0]}, *tiny.TEXTS[1:]]
        assert server.post("/v1/rerank", query=QUERY, documents=documents, top_n=3, return_documents=True)[
            "results"
        ] == [
            {
                "index": each["index"],
                "relevance_score": each["relevance_score"],
                "document": {"text": each["input"]},
            }
            for each in results
        ]
        assert len(server.post("/v2/rerank", query=QUERY, documents=["sheep " * 200, "a"])["results"]) == 2
        for body, field in (
            ({"query": QUERY, "documents": []}, "documents"),
            ({"documents": ["a"]}, "query"),
        ):
            refused = server.send("/v1/rerank", body)
            assert refused.status == 400 and field in refused.text


def test_each_command_names_what_its_model_lacks(zubda, net, encoder):
    assert "not a reranker" in zubda.fails("rerank", encoder("bert"), QUERY, "a")
    assert "no head that finds answers" in zubda.fails("answer", encoder("bert"), QUERY, "--context", "a")
    assert "zubda answer" in zubda.fails("classify", *net("answers"), QUERY)
    assert "--context" in zubda.fails("answer", *net("answers"), QUERY, status=2)
    assert "is empty" in zubda.fails("answer", *net("answers"), QUERY, "--context", " ")


def test_words_have_their_first_tokens_labels(zubda, net):
    [model] = net("tokens")
    tokens = BertWordPieceTokenizer(str(model / "vocab.txt")).encode(nets.PAIR[1])
    expected = []
    for word in range(tokens.word_ids[-2] + 1):
        shares = softmax(nets.stored()["outputs tokens"][tokens.word_to_tokens(word)[0]])
        label, (start, end) = nets.TOKEN_LABELS[shares.argmax()], tokens.word_to_chars(word)
        if label.startswith("B-") or not expected or expected[-1]["label"] != (label[2:] or label):
            expected.append({"label": label[2:] or label, "start": start, "scores": []})
        expected[-1]["end"] = end
        expected[-1]["scores"].append(shares.max())
    expected = [
        (each["label"], each["start"], each["end"], pytest.approx(np.mean(each["scores"]), abs=1e-5))
        for each in expected
        if each["label"] != "O"
    ]
    found = zubda.json("classify", model, nets.PAIR[1])["results"][0]["entities"]
    assert (
        expected
        and [(each["label"], each["start"], each["end"], each["score"]) for each in found] == expected
    )


@pytest.mark.parametrize("like", ["bert", "roberta"])
def test_every_word_of_a_long_text_is_labelled_once(zubda, tmp_path, like):
    def always_begins(tensors):
        tensors["classifier.weight"], tensors["classifier.bias"] = (
            np.zeros((5, 72), np.float32),
            np.eye(5, dtype=np.float32)[1],
        )

    kind = "BertForTokenClassification" if like == "bert" else "RobertaForTokenClassification"
    model = tiny.write_encoder(
        tmp_path,
        like,
        change=always_begins,
        architectures=[kind],
        id2label=dict(enumerate(nets.TOKEN_LABELS)),
    )
    if like == "roberta":
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.save(str(model / "tokenizer.json"))
    words = ["Caf\xe9s", "FERRY", "\u4e2d", "sheeping", "\u0416\u0443\u043a", "nai\u0308ve", "!", "a"] * 40
    text = "  ".join(words)
    found = zubda.json("classify", model, "--text", text)["results"][0]["entities"]
    assert [each["text"] for each in found] == words == [text[each["start"] : each["end"]] for each in found]


def test_the_answer_is_the_best_span_of_the_context(zubda, net, tmp_path):
    [model] = net("answers")
    tokens = BertWordPieceTokenizer(str(model / "vocab.txt")).encode(*nets.PAIR)
    places = [0, *(at for at, text in enumerate(tokens.sequence_ids) if text == 1)]
    starts, ends = softmax(nets.stored()["outputs answers"][places].T)[:, 1:]
    scores = np.triu(np.outer(starts, ends))
    first, last = (
        tokens.word_to_chars(tokens.word_ids[places[1 + at]], 1)
        for at in np.unravel_index(scores.argmax(), scores.shape)
    )
    expected = {
        "text": nets.PAIR[1][first[0] : last[1]],
        "start": first[0],
        "end": last[1],
        "score": pytest.approx(scores.max(), abs=1e-5),
    }
    assert (
        zubda.json("answer", model, nets.PAIR[0], "--context", nets.PAIR[1], "--top", 3)["results"][0][
            "answers"
        ][0]
        == expected
    )
    (tmp_path / "a.csv").write_text("Question;Context\r\n" + ";".join(nets.PAIR), encoding="utf-8-sig")
    assert zubda.json("answer", model, tmp_path / "a.csv")["results"][0]["answers"] == [expected]


def test_an_answer_may_lie_far_into_the_context(zubda, tmp_path):
    def points_at_sheep(tensors):
        for name in tensors:
            tensors[name] = np.ones_like(tensors[name]) * ("LayerNorm.weight" in name)
        tensors["bert.embeddings.word_embeddings.weight"][tiny.VOCABULARY.index("sheep"), 0] = 1
        tensors["qa_outputs.weight"], tensors["qa_outputs.bias"] = (
            np.eye(72, dtype=np.float32)[[0, 0]],
            np.zeros(2, np.float32),
        )

    model = tiny.write_encoder(
        tmp_path / "model", "bert", change=points_at_sheep, architectures=["BertForQuestionAnswering"]
    )
    (tmp_path / "context.txt").write_text("the ferry. " * 300 + "Sheep" + " the ferry." * 300)
    [answer] = zubda.json("answer", model, QUERY, "--context", tmp_path / "context.txt")["results"][0][
        "answers"
    ]
    assert (answer["text"], answer["start"]) == ("Sheep", 3300)


@pytest.mark.parametrize(
    ("case", "key"), [("tokens", "token_label_agreement"), ("answers", "answer_agreement")]
)
def test_the_head_is_quantized_and_judged(zubda, quantized_net, case, key):
    model, report = quantized_net(case, "--method", "qat", "--steps", 2)
    assert 0.6 < report[key] <= 1
    assert quantized_net(case, "--method", "dynamic", "--bits", 4)[1][key] < report[key]
    words = (
        ["classify", model, nets.PAIR[1]]
        if case == "tokens"
        else ["answer", model, QUERY, "--context", nets.PAIR[1]]
    )
    assert zubda(*words).stdout.startswith("1\t")
