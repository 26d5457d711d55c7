"""Small GGUF files with chosen metadata, written by the gguf package."""

import gguf
import numpy as np


def tokenizer_fields(**values):
    return {f"tokenizer.ggml.{name}": value for name, value in values.items()}


SMALL_BPE = tokenizer_fields(
    model="gpt2",
    pre="gpt-2",
    tokens=["<s>", "<|end|>", "h", "e", "\u0120", "he", "\u0120he", "<think>", "[PAD8]"],
    token_type=[3, 3, 1, 1, 1, 1, 1, 4, 5],
    merges=["h e", "\u0120 he"],
    bos_token_id=0,
    eos_token_id=1,
)
SMALL_SENTENCEPIECE = tokenizer_fields(
    model="llama",
    tokens=["<unk>", "<s>", "</s>", "<0x0A>", "\u2581h", "he", "\u2581", "h", "e", "<s", "<", "s", ">"],
    token_type=[2, 3, 3, 6, *[1] * 9],
    scores=[0.0, 0.0, 0.0, 0.0, -2.0, -1.0, *[-3.0] * 7],
)


def write(path, fields, tensors=None, **options):
    """A field that is None is left out. `tensors` maps names to (type, shape); their bytes are zero."""
    fields = {key: value for key, value in fields.items() if value is not None}
    writer = gguf.GGUFWriter(path, fields.pop("general.architecture", "llama"), **options)
    if alignment := fields.pop("general.alignment", None):
        writer.add_custom_alignment(alignment)
    for key, value in fields.items():
        if isinstance(value, tuple):
            writer.add_key_value(key, *value)
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (type_name, shape) in (tensors or {}).items():
        kind = gguf.GGMLQuantizationType[type_name]
        writer.add_tensor(
            name, np.zeros(gguf.quant_shape_to_byte_shape(shape, kind), np.uint8), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
