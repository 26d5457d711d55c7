"""Tiny random checkpoints, rebuilt from seeds. tests/reference/generate.py stores what transformers makes of them."""

import json
import zlib
from pathlib import Path

import numpy as np
from tensor_files import as_tensor, write_tensors
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

STORED = Path(__file__).resolve().parent.parent / "reference" / "stored"
SPECIAL_TOKENS = ["<s>", "</s>", "<turn>"]
BOS, EOS, TURN = 256, 257, 258
CONTEXT = 300
# Around the edges of cache pages, softmax segments and sliding windows.
POSITIONS = [0, 1, 2, 17, 31, 32, 39, 40, 41, 63, 64, 65, 100, 128, 200, 255, 256, 257, 280, 299]
TEXT = (
    "A ferry crosses the strait twice a day, unless the wind is from the north. On 14 March it carried 62 sheep, "
    "a piano and the district's only dentist, who later called the voyage \u201cinstructive\u201d. Nobody asked the sheep. "
    "The piano was delivered to the school, where it stands, slightly out of tune, beside a map of the tides.\n"
)
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant:{% endif %}"
)

COMMON = {
    "vocab_size": 263,
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
    "pad_token_id": None,
}
LLAMA = COMMON | {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}

CONFIGS = {
    "llama": LLAMA | {"tie_word_embeddings": True, "rope_theta": 500.0, "torch_dtype": "bfloat16"},
    "llama3-older-config": LLAMA
    | {"rope_theta": 500.0, "rope_scaling": LLAMA3_ROPE, "head_dim": 40, "torch_dtype": "float16"},
    "llama3-newer-config": LLAMA
    | {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 900.0}, "dtype": "float32"},
    "llama-biased": LLAMA
    | {
        "attention_bias": True,
        "mlp_bias": True,
        "num_key_value_heads": 6,
        "rms_norm_eps": 0.1,
        "rope_scaling": {"type": "linear", "factor": 3.0},
    },
}


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", BOS)])
    return tokenizer


def random_values(name, shape):
    """Large enough that attention is sharp, so that a wrong mask or rotation shows."""
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if len(shape) > 1:
        return values * 1.6 / np.sqrt(shape[-1])
    return values * 0.3 + (0 if name.endswith("bias") else 1)


def stored_shapes(case):
    return json.loads((STORED / f"{case}.json").read_text())


def random_tensors(case, shapes=None):
    config = CONFIGS[case]
    dtype = {"float16": "F16", "float32": "F32"}.get(config.get("dtype", config.get("torch_dtype")), "BF16")
    return {
        name: as_tensor(random_values(name, shape), dtype)
        for name, shape in (shapes or stored_shapes(case)).items()
    }


def write_model(folder, case="llama", tensors=None, **config_changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[case] | config_changes))
    write_tensors(folder / "model.safetensors", tensors or random_tensors(case))
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
