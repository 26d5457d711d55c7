"""Tiny random classifiers and encoders, rebuilt from seeds. encoders/generate.py stores their outputs."""

import json
import string
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

STORED = Path(__file__).resolve().parent.parent / "encoders" / "stored"
LABELS = ["ferry", "sheep, ewe", "grand piano", "map", "tide"]
NAMED = {"id2label": dict(enumerate(LABELS))}
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "ferry", "sheep", "##ing", *".,!?[]"]
VOCABULARY += [*string.ascii_lowercase, *("##" + letter for letter in string.ascii_lowercase)]
TEXTS = [
    "The ferry.",
    "a",
    "Caf\xe9s are closing, \u4e2d!",
    "sheep " * 9,
    "Nobody asked the sheep, or the dentist.",
]
PICTURE_SIZES = [(50, 37), (60, 75), (32, 32), (203, 131), (9, 14)]

RESNET = NAMED | {
    "model_type": "resnet",
    "architectures": ["ResNetForImageClassification"],
    "embedding_size": 10,
}
TIMM = {
    "architecture": "resnet18",
    "num_classes": 5,
    "label_names": LABELS,
    "pretrained_cfg": {
        "input_size": [3, 32, 32],
        "crop_pct": 0.9,
        "interpolation": "bicubic",
        "mean": [0.4, 0.5, 0.6],
        "std": [0.3, 0.2, 0.25],
        "num_classes": 5,
    },
}
ENCODER = {"hidden_size": 72, "intermediate_size": 100, "num_hidden_layers": 2, "num_attention_heads": 3}
BERT = ENCODER | {"model_type": "bert", "vocab_size": len(VOCABULARY), "max_position_embeddings": 80}
CONFIGS = {
    "timm": TIMM,
    "timm-bottleneck": TIMM | {"architecture": "resnet26"},
    "resnet-basic": RESNET | {"layer_type": "basic", "depths": [1, 2], "hidden_sizes": [10, 70]},
    "resnet-bottleneck": RESNET | {"depths": [2, 1], "hidden_sizes": [24, 72]},
    "resnet-early-halving": RESNET
    | {
        "depths": [1, 1],
        "hidden_sizes": [24, 40],
        "downsample_in_bottleneck": True,
        "downsample_in_first_stage": True,
        "hidden_act": "silu",
    },
    "vit": NAMED
    | ENCODER
    | {
        "model_type": "vit",
        "architectures": ["ViTForImageClassification"],
        "image_size": 32,
        "patch_size": 8,
        "qkv_bias": False,
    },
    "bert": NAMED | BERT | {"architectures": ["BertForSequenceClassification"], "hidden_act": "gelu_new"},
    "distilbert": NAMED
    | {
        "model_type": "distilbert",
        "architectures": ["DistilBertForSequenceClassification"],
        "vocab_size": len(VOCABULARY),
        "dim": 72,
        "hidden_dim": 100,
        "n_layers": 2,
        "n_heads": 1,
        "max_position_embeddings": 80,
    },
    "roberta": NAMED
    | BERT
    | {
        "model_type": "roberta",
        "architectures": ["RobertaForSequenceClassification"],
        "vocab_size": 261,
        "type_vocab_size": 1,
        "layer_norm_eps": 0.01,
    },
    "mpnet": NAMED
    | BERT
    | {
        "model_type": "mpnet",
        "architectures": ["MPNetForSequenceClassification"],
        "max_position_embeddings": 130,
    },
    **{f"embedder-{mode}": BERT | {"architectures": ["BertModel"]} for mode in ("mean", "cls", "max")},
}
# timm's ResNets have one width, and so millions of weights.
SMALL = [case for case in CONFIGS if not case.startswith("timm")]


def takes_pictures(case):
    return "vocab_size" not in CONFIGS[case]


def command_for(case):
    return "embed" if case.startswith("embedder") else "classify"


def random_values(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if name.endswith("running_var"):
        values = np.exp(values * 0.4)
    elif len(shape) in (2, 4) and "embeddings.weight" not in name:
        values /= np.sqrt(np.prod(shape[1:]))
    else:
        values = values * 0.2 + (len(shape) == 1 and name.endswith("weight"))
    return values.astype(np.float32)


def write_json(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(value))


def write_roberta_tokenizer(folder):
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    symbols = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(specials)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"))


def write_pooling(folder, mode):
    kinds = [("Transformer", ""), ("Pooling", "1_Pooling")] + [("Normalize", "2_Normalize")] * (mode != "cls")
    modules = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for at, (kind, path) in enumerate(kinds)
    ]
    flags = {
        f"pooling_mode_{name}": name.startswith(mode) for name in ("cls_token", "mean_tokens", "max_tokens")
    }
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling" / "config.json", flags | {"word_embedding_dimension": 72})
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 24, "do_lower_case": False})


def write_settings(folder, case, **config_changes):
    write_json(folder / "config.json", CONFIGS[case] | config_changes)
    if case == "vit":
        write_json(
            folder / "preprocessor_config.json",
            {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}},
        )
    elif case.startswith("resnet"):
        write_json(
            folder / "preprocessor_config.json",
            {
                "feature_extractor_type": "ConvNextFeatureExtractor",
                "size": 33,
                "crop_pct": 0.875,
                "resample": 3,
                "image_mean": [0.4, 0.5, 0.6],
                "image_std": [0.3, 0.2, 0.25],
            },
        )
    elif case == "roberta":
        write_roberta_tokenizer(folder)
    elif not takes_pictures(case):
        # MPNet always pads with token 1.
        tokens = [*VOCABULARY[1::-1], *VOCABULARY[2:]] if case == "mpnet" else VOCABULARY
        (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
        kind = {"tokenizer_class": "BertTokenizer"} if case == "mpnet" else {}
        write_json(folder / "tokenizer_config.json", {"do_lower_case": True} | kind)
    if case.startswith("embedder"):
        write_pooling(folder, case.split("-")[1])


def write_encoder(folder, case, shapes=None, change=None, **config_changes):
    """`change` may edit the tensors."""
    write_settings(folder, case, **config_changes)
    shapes = (
        shapes
        or json.loads((STORED / "shapes.json").read_text())[
            case.split("-")[0] if "embedder" in case else case
        ]
    )
    tensors = {name: random_values(name, shape) for name, shape in shapes.items()}
    if change:
        change(tensors)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def picture(seed, size=(40, 36)):
    """Blocks of colour under some noise."""
    random = np.random.RandomState(seed)
    blocks = Image.fromarray(random.randint(0, 200, (3, 3, 3), np.uint8)).resize(
        size, Image.Resampling.NEAREST
    )
    return Image.fromarray(np.asarray(blocks) + random.randint(0, 56, (size[1], size[0], 3), np.uint8))


def write_inputs(folder, case):
    """The arguments whose outputs are stored."""
    if not takes_pictures(case):
        return TEXTS
    folder.mkdir(parents=True, exist_ok=True)
    for seed, size in enumerate(PICTURE_SIZES):
        picture(seed, size).save(folder / f"{seed}.png")
    return sorted(folder.glob("*.png"))


def write_examples(folder, case, count=120):
    """A folder or a file of examples without labels."""
    folder.mkdir(parents=True, exist_ok=True)
    if takes_pictures(case):
        for seed in range(count):
            picture(100 + seed).save(folder / f"{seed:03}.png")
        return folder
    random = np.random.RandomState(3)
    lines = [
        " ".join(random.choice(VOCABULARY[5:8] + VOCABULARY[15:41], random.randint(4, 9)))
        for _ in range(count)
    ]
    (folder / "lines.txt").write_text("\n".join(lines) + "\n")
    return folder / "lines.txt"
