"""Writes what library_nets.py reads, with the libraries: generate_library_nets.py [FOLDER]"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "support"))

import generate
import library_nets as nets
import numpy as np
import onnx
import timm
import tiny_encoders as tiny
import torch
import transformers
from PIL import Image
from torchvision import models


def torchvision_net(name, arguments):
    if name.startswith("efficientnet"):
        stages, _ = models.efficientnet._efficientnet_conf(name, width_mult=0.25, depth_mult=0.5)
        for stage in stages if "v2" in name else []:
            stage.input_channels, stage.out_channels, stage.num_layers = (
                stage.input_channels // 24 * 8,
                stage.out_channels // 24 * 8,
                2,
            )
        norm = type(getattr(models, name)().features[0][1]), getattr(models, name)().features[0][1].eps
        return models.EfficientNet(
            stages, 0, num_classes=5, last_channel=64, norm_layer=lambda width: norm[0](width, norm[1])
        )
    if name == "convnext_tiny":
        return models.ConvNeXt(
            [models.convnext.CNBlockConfig(*stage) for stage in [(8, 24, 2), (24, None, 1)]], num_classes=5
        )
    if name == "vit_b_32":
        return models.VisionTransformer(nets.SIDE, 8, 1, 12, 768, 32, num_classes=5)
    return getattr(models, name)(num_classes=5, **arguments)


def picture_net(case):
    library, name = case.split(":")
    arguments = nets.PICTURES[case]
    net = (
        timm.create_model(name, num_classes=5, **arguments)
        if library == "timm"
        else torchvision_net(name, arguments)
    )
    shapes = {name: list(tensor.shape) for name, tensor in net.state_dict().items() if tensor.shape}
    net.load_state_dict(
        {name: torch.from_numpy(values) for name, values in nets.random_tensors(shapes).items()}, strict=False
    )
    return net.eval(), shapes


def load(folder):
    return (
        getattr(transformers, generate.read_config(folder)["architectures"][0]).from_pretrained(folder).eval()
    )


@torch.no_grad()
def outputs_of(folder, case, pictures):
    if case in ("convnext", "qwen3"):
        return generate.outputs_of(folder, pictures if case == "convnext" else tiny.TEXTS)
    if case == "mobilenet_v2":
        prepare = transformers.MobileNetV2ImageProcessorPil.from_pretrained(folder)
        return load(folder)(
            **prepare([Image.open(file) for file in pictures], return_tensors="pt")
        ).logits.numpy()
    feed = transformers.AutoTokenizer.from_pretrained(folder)(
        *nets.PAIR[case == "tokens" :], return_tensors="pt"
    )
    return torch.stack(load(folder)(**feed).to_tuple(), -1).squeeze().numpy()


class Plain(torch.nn.Module):
    """Takes its inputs in order, and gives a tuple."""

    def __init__(self, net, names):
        super().__init__()
        self.net, self.names = net, names

    def forward(self, *inputs):
        return self.net(**dict(zip(self.names, inputs, strict=True))).to_tuple()


def export(net, file, exporter, side=None, results=("logits",), types=False):
    """With a free batch, and for text a free length."""
    names = ["pixel_values"] if side else ["input_ids", "attention_mask", *["token_type_ids"] * types]
    inputs = tuple(
        torch.randn(2, 3, side, side) if side else torch.full((2, 9), 5 if name == "input_ids" else 1)
        for name in names
    )
    axes = {0: "batch"} if side else {0: "batch", 1: "tokens"}
    is_wrapped = isinstance(net, transformers.PreTrainedModel)
    shapes = tuple(axes for _ in names)
    free = (
        {"dynamic_shapes": (shapes,) if is_wrapped else shapes}
        if exporter == "dynamo"
        else {"dynamic_axes": dict.fromkeys(names, axes)}
    )
    torch.onnx.export(
        Plain(net, names).eval() if is_wrapped else net,
        inputs,
        file,
        input_names=names,
        output_names=list(results),
        dynamo=exporter == "dynamo",
        verbose=False,
        **free,
    )


def without_weights(file):
    model = onnx.load(file)
    del model.graph.value_info[:]
    for part in [
        model.graph,
        *model.graph.node,
        *model.graph.initializer,
        *model.graph.input,
        *model.graph.output,
    ]:
        del part.metadata_props[:]
        part.doc_string = ""
    for tensor in model.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        if (
            values.dtype == np.float32
            and values.size > 4
            and len(np.unique(values)) > min(values.size / 2, 64)
        ):
            tensor.raw_data, tensor.doc_string = b"", "emptied"
    return np.frombuffer(model.SerializeToString(), np.uint8)


def store_case(case, folder, pictures):
    made = {}
    if case in nets.PICTURES:
        net, shapes = picture_net(case)
        with torch.no_grad():
            made[f"outputs {case}"] = net(torch.from_numpy(nets.pixel_values(pictures))).numpy()
    elif case in nets.CONFIGS:
        nets.write_settings(folder, case)
        shapes = {name: shape for name, shape in generate.shapes_on_disk(folder).items() if shape}
        nets.write_net(folder, case, shapes)
        net, made[f"outputs {case}"] = load(folder), outputs_of(folder, case, pictures)
    else:
        net, shapes = load(tiny.write_encoder(folder, case)), None
    if shapes:
        made[f"shapes {case}"] = np.frombuffer(json.dumps(shapes).encode(), np.uint8)
    for exporter in nets.EXPORTERS if case in nets.EXPORTED else []:
        side = 32 if case == "vit" else nets.SIDE if case in nets.PICTURES or case == "convnext" else None
        results = ["start_logits", "end_logits"] if case == "answers" else ["logits"]
        export(net, folder / "model.onnx", exporter, side, results, types=case in ("bert", "answers"))
        made[f"{exporter} {case}"] = without_weights(folder / "model.onnx")
    return made


def store_all(out, cases=None):
    made = {}
    with tempfile.TemporaryDirectory() as scratch:
        pictures = tiny.write_inputs(Path(scratch) / "pictures", "timm")
        for case in cases or dict.fromkeys([*nets.PICTURES, *nets.CONFIGS, *nets.EXPORTED]):
            (Path(scratch) / case).mkdir()
            made |= store_case(case, Path(scratch) / case, pictures)
    np.savez_compressed(out / "libraries.npz", **made)


if __name__ == "__main__":
    store_all(Path(sys.argv[1]) if len(sys.argv) > 1 else tiny.STORED)
