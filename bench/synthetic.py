"""Makes GGUF files with the widths of a large model and a few of its layers, for `speed` to time.

llama.cpp takes hours to quantize a large model to an IQ type, but skips zeros. So only the first rows of each
matrix get weights, from a donor model, and those rows are repeated once they have been quantized.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from common import ROOT, common_arguments, model_folder, work_folder
from safetensors.torch import load_file
from to_gguf import converted, llama_folder

FILLED_ROWS = 128
LARGE = 1 << 21
SHAPES: dict[str, dict[str, Any]] = {
    "llama3-8b": {
        "model_type": "llama",
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 16384,
        "tie_word_embeddings": True,
    },
    "qwen3.5-9b": {"model_type": "qwen3_5_text", "tie_word_embeddings": True},
    "qwen3.5-35b-a3b": {"model_type": "qwen3_5_moe_text", "tie_word_embeddings": True},
    "gpt-oss-20b": {"model_type": "gpt_oss", "num_local_experts": 32, "tie_word_embeddings": False},
    "gemma4-e4b": {
        "model_type": "gemma4_text",
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "num_key_value_heads": 2,
        "final_logit_softcapping": 30.0,
        "vocab_size_per_layer_input": 49152,
    },
}


def write_folder(shapes: str, layers: int, donor: Path, folder: Path) -> None:
    """The vocabulary is the donor's, which keeps the head as small a share as it is in the whole model."""
    weights = load_file(donor / "model.safetensors")
    values = torch.cat([weights[name].flatten() for name in sorted(weights) if "up_proj" in name]) / 4
    vocabulary = len(weights["model.embed_tokens.weight"])
    config = transformers.AutoConfig.for_model(
        **SHAPES[shapes], num_hidden_layers=layers, vocab_size=vocabulary, bos_token_id=1, eos_token_id=2
    )
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.to_empty(device="cpu").tie_weights()
    taken = 0
    for name, tensor in model.state_dict().items():
        filled = tensor.zero_().view(-1)[
            : FILLED_ROWS * tensor.shape[-1] if tensor.numel() >= LARGE else None
        ]
        taken = taken if taken + len(filled) <= len(values) else 0
        filled.copy_(values[taken : taken + len(filled)] + (1 if "norm" in name or "scalar" in name else 0))
        taken += len(filled)
    model.save_pretrained(folder)
    for file in donor.glob("tokenizer*.json"):
        shutil.copyfile(file, folder / file.name)


def convert(folder: Path, shapes: str, file: Path) -> None:
    words = [
        str(folder),
        "--outtype",
        "bf16",
        "--outfile",
        str(file),
        *(["--no-mtp"] if "qwen" in shapes else []),
    ]
    command = [sys.executable, str(ROOT / "tests/gguf/convert.py"), str(llama_folder()), "--plain-vocabulary"]
    subprocess.run(command, input=json.dumps([words]), text=True, check=True)


def repeat_rows(file: Path) -> None:
    for tensor in gguf.GGUFReader(file, "r+").tensors:
        rows = tensor.data.reshape(-1, tensor.data.shape[-1])
        if tensor.n_elements >= LARGE:
            rows[:] = np.resize(rows[:FILLED_ROWS], rows.shape)


def main() -> None:
    parser = common_arguments(__doc__, rounds=0)
    parser.add_argument("--shapes", choices=SHAPES, required=True)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--donor", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--gguf", type=str.lower, nargs="+", required=True, help="recipes, such as Q4_K_M")
    arguments = parser.parse_args()
    folder = Path(arguments.model)
    if not folder.exists():
        write_folder(arguments.shapes, arguments.layers, model_folder(arguments.donor), folder)
        convert(folder, arguments.shapes, work_folder(arguments) / "bf16.gguf")
    for recipe in arguments.gguf:
        repeat_rows(converted(folder, recipe, work_folder(arguments)))


if __name__ == "__main__":
    main()
