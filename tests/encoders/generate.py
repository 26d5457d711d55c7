"""Writes the tiny classifiers' and encoders' outputs, by their own libraries: generate.py [FOLDER]"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "support"))

import encoder_settings
import numpy as np
import timm
import tiny_encoders as tiny
import torch
import transformers
from PIL import Image
from safetensors import safe_open
from sentence_transformers import SentenceTransformer


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


def shapes_on_disk(folder):
    config = read_config(folder)
    if "pretrained_cfg" in config:
        tensors = timm.create_model(config["architecture"], num_classes=config["num_classes"]).state_dict()
        return {name: list(tensor.shape) for name, tensor in tensors.items()}
    kind = getattr(transformers, config["architectures"][0])
    kind(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    with safe_open(folder / "model.safetensors", "pt") as file:
        return {name: file.get_slice(name).get_shape() for name in sorted(file.keys())}


@torch.no_grad()
def outputs_of(folder, inputs):
    """From files or texts, one at a time."""
    config = read_config(folder)
    if (folder / "modules.json").exists():
        return SentenceTransformer(str(folder), device="cpu").encode(inputs)
    if "vocab_size" in config:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        return torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in inputs]).numpy()
    pictures = (Image.open(file).convert("RGB") for file in inputs)
    if "pretrained_cfg" in config:
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return torch.cat([model(prepare(picture)[None]) for picture in pictures]).numpy()
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    kind = (
        transformers.ViTImageProcessorPil
        if config["model_type"] == "vit"
        else transformers.ConvNextImageProcessorPil
    )
    prepare = kind.from_pretrained(folder)
    return torch.cat([model(**prepare(picture, return_tensors="pt")).logits for picture in pictures]).numpy()


@torch.no_grad()
def pair_logits(folder, pairs):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    most = model.config.max_position_embeddings - 2 * (model.config.model_type == "roberta")
    feeds = (tokenizer(*pair, truncation=True, max_length=most, return_tensors="pt") for pair in pairs)
    return torch.cat([model(**feed).logits for feed in feeds]).numpy()


def store_settings(out):
    outputs = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, (case, changes) in encoder_settings.HONOURED.items():
            folder = encoder_settings.write_changed(Path(scratch) / name, case, changes)
            outputs[name] = outputs_of(folder, encoder_settings.write_inputs(folder / "inputs", case))
        for case in ("bert", "distilbert", "roberta"):
            outputs[f"pairs-{case}"] = pair_logits(
                tiny.write_encoder(Path(scratch) / case, case), encoder_settings.PAIRS
            )
    np.savez(out / "settings.npz", **outputs)


def store_all(out):
    all_shapes, outputs = {}, {}
    for case in tiny.CONFIGS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            tiny.write_settings(folder, case)
            shapes = {name: shape for name, shape in shapes_on_disk(folder).items() if shape}
            all_shapes["embedder" if "embedder" in case else case] = shapes
            tiny.write_encoder(folder, case, shapes)
            outputs[case] = outputs_of(folder, tiny.write_inputs(folder / "inputs", case))
    out.mkdir(exist_ok=True)
    lines = ",\n".join(f" {json.dumps(case)}: {json.dumps(shapes)}" for case, shapes in all_shapes.items())
    (out / "shapes.json").write_text(f"{{\n{lines}\n}}\n")
    np.savez(out / "outputs.npz", **outputs)
    store_settings(out)


if __name__ == "__main__":
    store_all(Path(sys.argv[1]) if len(sys.argv) > 1 else tiny.STORED)
