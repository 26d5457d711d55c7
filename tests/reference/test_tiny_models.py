"""Every family on a random checkpoint: agreement with transformers, and the same bits however it is run."""

import re

import numpy as np
import pytest
import tiny_models as tiny
from logits import evaluate, kl_divergence, log_softmax, runnable_instruction_sets
from tensor_files import Tensor, as_tensor, write_shards


def run(zubda, model, *flags):
    return evaluate(zubda, model, tiny.TEXT, model, tiny.CONTEXT, *flags)


@pytest.mark.parametrize("case", tiny.CONFIGS)
def test_agrees_with_transformers(zubda, tmp_path, case):
    model = tiny.write_model(tmp_path, case)
    reference = np.load(tiny.STORED / f"{case}.npy")
    assert kl_divergence(reference, run(zubda, model, "--kv", "f32")[1][tiny.POSITIONS]).max() < 1e-8
    assert np.median(kl_divergence(reference, run(zubda, model)[1][tiny.POSITIONS])) < 1e-4


@pytest.mark.parametrize("case", tiny.CONFIGS)
def test_one_hash_however_it_is_run(zubda, tmp_path, case):
    model = tiny.write_model(tmp_path, case)
    ways = [
        ["--weights", "plain"],
        ["--threads", 1],
        ["--threads", 3],
        ["--batch", 1],
        ["--batch", 7, "--threads", 3],
    ]
    ways += [["--isa", isa] for isa in runnable_instruction_sets(zubda, model)]
    expected = run(zubda, model)[0]["logits_hash"]
    for flags in ways:
        assert run(zubda, model, *flags)[0]["logits_hash"] == expected, flags
    assert run(zubda, model, "--kv", "f32")[0]["logits_hash"] != expected


def test_scores_the_second_half_of_each_chunk(zubda, tmp_path):
    model = tiny.write_model(tmp_path)
    (tmp_path / "text.txt").write_text(tiny.TEXT, encoding="utf-8")
    report = zubda.json(
        "eval", model, "--text", tmp_path / "text.txt", "--context", 101, "--save-logits", tmp_path / "l.npy"
    )
    logits = np.load(tmp_path / "l.npy")
    chunks = np.reshape(tiny.byte_tokenizer().encode(tiny.TEXT).ids[:303], (3, 101))
    assert logits.shape == (3, 101, 263) and logits.dtype == np.float32
    assert (logits[:, 0] == logits[0, 0]).all(), "each chunk begins with BOS"
    scored = np.take_along_axis(log_softmax(logits[:, 50:100]), chunks[:, 51:, None], axis=-1)
    assert report["scored_tokens"] == scored.size
    assert report["perplexity"] == pytest.approx(np.exp(-scored.mean()), rel=1e-9)


def test_reads_every_way_of_saving_one_model(zubda, tmp_path):
    def hash_of(name, tensors, **changes):
        return run(zubda, tiny.write_model(tmp_path / name, "llama", tensors, **changes))[0]["logits_hash"]

    tensors = tiny.random_tensors("llama")
    embedding = tensors["model.embed_tokens.weight"]
    expected = hash_of("plain", tensors)
    assert hash_of("both-tied", tensors | {"lm_head.weight": embedding}) == expected
    assert (
        hash_of("head-only", {k.replace("model.embed_tokens", "lm_head"): v for k, v in tensors.items()})
        == expected
    )
    assert hash_of("body-only", {k.removeprefix("model."): v for k, v in tensors.items()}) == expected
    assert (
        hash_of("old", tensors | {"model.layers.0.self_attn.rotary_emb.inv_freq": as_tensor([1.0])})
        == expected
    )

    other_head = tensors | {"lm_head.weight": as_tensor(tiny.random_values("head", embedding.shape))}
    assert (
        hash_of("differing", other_head)
        == hash_of("untied", other_head, tie_word_embeddings=False)
        != expected
    )

    sharded = tiny.write_model(tmp_path / "sharded")
    (sharded / "model.safetensors").unlink()
    write_shards(sharded, tensors, 3)
    assert run(zubda, sharded)[0]["logits_hash"] == expected


@pytest.mark.parametrize("case", ["mixtral", "olmoe", "moonlight"])
def test_stacked_experts_give_the_same_logits(zubda, tmp_path, case):
    tensors, stacks = {}, {}
    for name, tensor in tiny.random_tensors(case).items():
        if found := re.fullmatch(r"(.*)\.\w+\.experts\.(\d+)\.(\w+)\.weight", name):
            layer, number, part = found.groups()
            stack = "down_proj" if part in ("w2", "down_proj") else "gate_up_proj"
            stacks.setdefault(f"{layer}.mlp.experts.{stack}", {})[int(number), part] = tensor
        else:
            tensors[name.replace("block_sparse_moe", "mlp")] = tensor
    for name, parts in stacks.items():
        count, (rows, columns) = max(parts)[0] + 1, parts[max(parts)].shape
        data = b"".join(parts[key].data for key in sorted(parts))
        tensors[name] = Tensor("BF16", [count, rows * len(parts) // count, columns], data)
    models = tiny.write_model(tmp_path / "apart", case), tiny.write_model(tmp_path / "stacked", case, tensors)
    assert stacks and len({run(zubda, model)[0]["logits_hash"] for model in models}) == 1


@pytest.mark.parametrize(
    "case, extra",
    [("gpt2", "transformer.h.0.attn.masked_bias"), ("moonlight", "model.layers.2.enorm.weight")],
)
def test_only_listed_tensors_may_go_unused(zubda, tmp_path, case, extra):
    tensors = tiny.random_tensors(case) | {extra: as_tensor([1.0])}
    run(zubda, tiny.write_model(tmp_path, case, tensors))
    model = tiny.write_model(tmp_path, case, tensors | {"score.weight": as_tensor([1.0])})
    assert "score.weight" in zubda.fails("run", model, "hi")
