"""Narrow models in the layouts of timm, torchvision and transformers, and graphs that PyTorch exported.

encoders/generate_library_nets.py stores their tensors' shapes, their outputs, and the graphs without weights.
"""

import functools
import json

import numpy as np
import onnx
import tiny_encoders as tiny
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer

SIDE = 72  # Odd after three halvings.
PREPARATION = [
    "--resize",
    f"{SIDE}x{SIDE}",
    "--interpolation",
    "bilinear",
    "--mean",
    "0.5",
    "--std",
    "0.2,0.25,0.3",
]
# By library and --arch: the arguments that make it small.
PICTURES = {
    "timm:resnet18d": {"channels": (16, 16, 24, 40)},
    "timm:resnext50d_32x4d": {"channels": (16, 16, 32, 32), "cardinality": 4, "base_width": 12},
    "timm:mobilenetv2_035": {},
    "timm:mobilenetv3_large_075": {},
    "timm:tf_mobilenetv3_small_075": {},
    "timm:tf_efficientnet_b0": {},
    "timm:efficientnet_lite0": {},
    "timm:efficientnetv2_s": {"channel_multiplier": 0.25, "depth_multiplier": 0.3},
    "timm:convnext_atto": {"dims": (8, 24, 32, 40), "depths": (1, 2, 1, 1)},
    "timm:vit_tiny_patch16_224": {"depth": 2, "img_size": SIDE, "patch_size": 24, "mlp_ratio": 0.25},
    "torchvision:resnext50_32x4d": {},
    "torchvision:mobilenet_v2": {"width_mult": 0.25},
    "torchvision:mobilenet_v3_large": {"width_mult": 0.25},
    "torchvision:mobilenet_v3_small": {"width_mult": 0.5},
    "torchvision:efficientnet_b5": {},
    "torchvision:efficientnet_v2_s": {},
    "torchvision:convnext_tiny": {},
    "torchvision:vit_b_32": {},
}
TOKEN_LABELS = ["O", "B-BOAT", "I-BOAT", "B-BEAST", "I-BEAST"]
# By name: a config of transformers, and the tiny case whose tokenizer it has.
CONFIGS = {
    "convnext": (
        tiny.NAMED
        | {
            "model_type": "convnext",
            "architectures": ["ConvNextForImageClassification"],
            "hidden_sizes": [8, 24],
            "depths": [2, 1],
            "num_stages": 2,
        },
        "resnet-basic",
    ),
    "mobilenet_v2": (
        tiny.NAMED
        | {
            "model_type": "mobilenet_v2",
            "architectures": ["MobileNetV2ForImageClassification"],
            "depth_multiplier": 0.25,
        },
        "resnet-basic",
    ),
    "tokens": (
        tiny.BERT
        | {"architectures": ["BertForTokenClassification"], "id2label": dict(enumerate(TOKEN_LABELS))},
        "bert",
    ),
    "answers": (tiny.BERT | {"architectures": ["BertForQuestionAnswering"]}, "bert"),
    "reranker": (
        tiny.BERT | {"architectures": ["BertForSequenceClassification"], "id2label": {0: "LABEL_0"}},
        "bert",
    ),
    "qwen3": (
        tiny.ENCODER
        | {
            "model_type": "qwen3",
            "architectures": ["Qwen3Model"],
            "vocab_size": 261,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 12,
            "max_position_embeddings": 80,
        },
        "roberta",
    ),
}
EXPORTED = [
    *(
        "timm:resnet18d",
        "timm:tf_mobilenetv3_small_075",
        "timm:efficientnetv2_s",
        "timm:convnext_atto",
        "timm:vit_tiny_patch16_224",
    ),
    *(
        "torchvision:mobilenet_v2",
        "torchvision:vit_b_32",
        "convnext",
        "vit",
        "bert",
        "distilbert",
        "roberta",
        "mpnet",
        "tokens",
        "answers",
    ),
]
EXPORTERS = ["script", "dynamo"]
PAIR = ("the ferry?", "a sheep, the ferry closing.")


@functools.cache
def stored():
    with np.load(tiny.STORED / "libraries.npz") as file:
        return dict(file)


def random_tensors(shapes):
    """Without a gain, a picture leaves no trace after so many layers."""
    return {
        name: tiny.random_values(name, shape) * np.float32(1.3 if len(shape) == 4 else 1)
        for name, shape in shapes.items()
    }


def write_settings(folder, case):
    config, like = CONFIGS[case]
    tiny.write_settings(folder, like)
    tiny.write_json(folder / "config.json", config)
    if case == "mobilenet_v2":
        sizes = {"size": {"shortest_edge": 80}, "crop_size": {"height": 66, "width": 66}}
        tiny.write_json(
            folder / "preprocessor_config.json", {"image_processor_type": "MobileNetV2ImageProcessor"} | sizes
        )
    if case == "qwen3":
        tiny.write_pooling(folder, "lasttoken")
        tiny.write_json(
            folder / "1_Pooling/config.json", {"pooling_mode": "lasttoken", "embedding_dimension": 72}
        )
        tiny.write_json(
            folder / "tokenizer_config.json",
            {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"},
        )


def write_net(folder, case, shapes=None):
    """The model, and the flags that it needs."""
    folder.mkdir(parents=True, exist_ok=True)
    save_file(
        random_tensors(shapes or json.loads(stored()[f"shapes {case}"].tobytes())),
        folder / "model.safetensors",
        metadata={"format": "pt"},
    )
    if case in PICTURES:
        return [folder / "model.safetensors", "--arch", case.split(":")[1], *PREPARATION]
    write_settings(folder, case)
    return [folder]


def pixel_values(files, side=SIDE):
    """As PREPARATION says, across first."""
    narrowed = (
        picture.resize((side, picture.height), Image.Resampling.BILINEAR)
        for picture in map(Image.open, files)
    )
    pixels = np.stack([picture.resize((side, side), Image.Resampling.BILINEAR) for picture in narrowed])
    return ((pixels / 255 - 0.5) / [0.2, 0.25, 0.3]).transpose(0, 3, 1, 2).astype(np.float32)


def write_graph(file, case, exporter):
    """With new random weights."""
    model = onnx.load_from_string(stored()[f"{exporter} {case}"].tobytes())
    for tensor in model.graph.initializer:
        if tensor.doc_string == "emptied":
            tensor.raw_data = random_tensors({tensor.name: list(tensor.dims)})[tensor.name].tobytes()
    onnx.save(model, file)
    return file


SMALL_NET = """
<ir_version: 8, opset_import: ["" : 17]>
net (float[N, 3, 8, 8] x) => (float[N, 5] scores) {
  centred = Sub(x, mean)
  a = Conv<pads = [1, 1, 1, 1]>(centred, w, b)
  pooled = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(a)
  active = Relu(pooled)
  normalized = BatchNormalization(active, gain, b, b, running_var)
  joined = Add(normalized, pooled)
  flat = Flatten(joined)
  logits = Gemm<transB = 1>(flat, head)
  scores = Softmax(logits)
}"""


def write_small_net(file, *changes, more=None):
    """One that no family has. Each change is a text in it, and what replaces that."""
    model = onnx.parser.parse_model(
        functools.reduce(lambda text, change: text.replace(*change), changes, SMALL_NET)
    )
    shapes = {
        "mean": [1, 3, 1, 1],
        "w": [6, 3, 3, 3],
        "b": [6],
        "gain": [6],
        "running_var": [6],
        "head": [5, 96],
    } | (more or {})
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(values, name) for name, values in random_tensors(shapes).items()
    )
    onnx.save(model, file)
    return file


def write_gated_net(folder):
    """A short one with groups, a depthwise convolution, gates, a sum and an average, as an ONNX file."""
    layers = """a = Conv<pads = [1, 1, 1, 1]>(x, w, b)
      swished = HardSwish(a)
      grouped = Conv<group = 2, pads = [1, 1, 1, 1]>(swished, by_group, b)
      own = Conv<group = 6, pads = [0, 0, 1, 1], strides = [2, 2]>(grouped, by_channel, b)
      means = GlobalAveragePool(own)
      narrow = Conv(means, first, b)
      wide = Conv(narrow, second, b)
      gate = Sigmoid(wide)
      gated = Mul(gate, own)
      averaged = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(swished)
      mixed = Conv(averaged, third, b)
      soft = HardSigmoid<alpha = 0.16666667>(mixed)
      summed = Add(gated, soft)
      joined = Conv(summed, fourth, b)
      """
    weights = {"by_group": [6, 3, 3, 3], "by_channel": [6, 1, 3, 3]} | {
        name: [6, 6, 1, 1] for name in ("first", "second", "third", "fourth")
    }
    file = write_small_net(
        folder / "model.onnx",
        (SMALL_NET[SMALL_NET.index("centred =") : SMALL_NET.index("flat =")], layers),
        more=weights,
    )
    tiny.write_json(
        folder / "config.json",
        {"preprocessing": {"resize": [8, 8], "interpolation": "bilinear", "mean": 0.5, "std": 0.25}},
    )
    return file


def token_ids(folder, text):
    file = folder / "tokenizer.json"
    return (
        (
            Tokenizer.from_file(str(file))
            if file.exists()
            else BertWordPieceTokenizer(str(folder / "vocab.txt"))
        )
        .encode(text)
        .ids
    )
