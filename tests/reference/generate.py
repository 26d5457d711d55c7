"""Writes the stored reference outputs, with transformers in F32: generate.py [FOLDER]"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "support"))

import generation_cases
import numpy as np
import tiny_models as tiny
import torch
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Why is the sky blue?"


def load(model: str | Path) -> torch.nn.Module:
    loaded, report = AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if report["missing_keys"] or report["unexpected_keys"]:
        raise SystemExit(f"{model} does not load whole: {report}")
    return loaded


def logits_of(model: torch.nn.Module, ids: list[int]) -> np.ndarray:
    with torch.no_grad():
        logits: np.ndarray = model(torch.tensor([ids])).logits[0].numpy()
    return logits


def shapes_on_disk(config: dict[str, object], scratch: Path) -> dict[str, list[int]]:
    (scratch / "config.json").write_text(json.dumps(config))
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(scratch)).save_pretrained(scratch)
    with safe_open(scratch / "model.safetensors", "pt") as file:
        return {name: file.get_slice(name).get_shape() for name in sorted(file.keys())}


def store_tiny_model(case: str, out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        shapes = shapes_on_disk(tiny.CONFIGS[case], Path(scratch))
        model = load(tiny.write_model(Path(scratch) / "seeded", case, tiny.random_tensors(case, shapes)))
        logits = logits_of(model, tiny.byte_tokenizer().encode(tiny.TEXT).ids[: tiny.CONTEXT])
    lines = ",\n".join(f" {json.dumps(name)}: {shape}" for name, shape in shapes.items())
    (out / f"{case}.json").write_text(f"{{\n{lines}\n}}\n")
    np.save(out / f"{case}.npy", logits[tiny.POSITIONS])


def store_real_model(out: Path) -> None:
    model, tokenizer = load(REAL_MODEL), AutoTokenizer.from_pretrained(REAL_MODEL)
    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    length = prompt["input_ids"].shape[1]
    answer = model.generate(**prompt, max_new_tokens=32, do_sample=False)[0, length:].tolist()
    best = torch.from_numpy(logits_of(model, tokenizer.encode(tiny.TEXT)[:64])).log_softmax(-1).topk(4)
    facts = {
        "model": REAL_MODEL,
        "question": QUESTION,
        "prompt_tokens": length,
        "answer_tokens": answer,
        "answer": tokenizer.decode(answer),
        "likeliest_tokens": best.indices.tolist(),
        "log_probabilities": best.values.double().round(decimals=5).tolist(),
    }
    (out / "real-model.json").write_text(json.dumps(facts) + "\n")


def store_generation(out: Path) -> None:
    prompt = torch.tensor([tiny.byte_tokenizer().encode(generation_cases.PROMPT).ids])
    lines = []
    for case in generation_cases.CASES:
        with tempfile.TemporaryDirectory() as scratch:
            model = load(generation_cases.write_model(Path(scratch), case))
        whole = model.generate(prompt, attention_mask=torch.ones_like(prompt))
        tokens = whole[0, prompt.shape[1] :].tolist()
        ends = np.atleast_1d(model.generation_config.eos_token_id)
        lines.append(f" {json.dumps(case)}: {tokens[:-1] if tokens[-1] in ends else tokens}")
    (out / "generation.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def store_all(out: Path) -> None:
    for case in tiny.CONFIGS:
        store_tiny_model(case, out)
    store_generation(out)
    store_real_model(out)


if __name__ == "__main__":
    store_all(Path(sys.argv[1]) if len(sys.argv) > 1 else tiny.STORED)
