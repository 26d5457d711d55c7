"""The backward pass, through tests/quantize_driver."""

import json
import subprocess

import library_nets as nets
import numpy as np
import pytest
import tiny_encoders as tiny
from safetensors import safe_open


@pytest.fixture
def drive(zubda):
    def run(*words):
        return json.loads(
            subprocess.run(
                [zubda.path.parent / "tests" / "quantize_driver", *words], capture_output=True, check=True
            ).stdout
        )

    return run


@pytest.mark.parametrize("case", [*tiny.SMALL, "qwen3", "convnext", "gated"])
def test_against_finite_differences(drive, encoder, net, tmp_path, case):
    slopes = drive(
        "differences",
        encoder(case)
        if case in tiny.SMALL
        else nets.write_gated_net(tmp_path)
        if case == "gated"
        else net(case)[0],
    )
    assert len(slopes) >= 16
    # A step may cross a kink of ReLU or of a maximum.
    errors = {name: abs(differences / backward - 1) for name, (backward, differences) in slopes.items()}
    assert max(errors.values()) < 0.1 and np.median(list(errors.values())) < 0.005, errors


class TorchGraph:
    """A stored graph, on one item, with PyTorch's own learnable fake quantization."""

    def __init__(self, file, latents):
        import torch

        self.torch, self.functions = torch, torch.nn.functional
        with safe_open(file, "pt") as opened:
            self.nodes = json.loads(opened.metadata()["zubda_graph"])["nodes"]
            self.tensors = {name: opened.get_tensor(name).float() for name in sorted(opened.keys())}
        self.tensors |= {name: torch.tensor(values) for name, values in latents.items()}
        self.tensors |= {
            f"{at}.grid": torch.tensor(node["grid"][:1])
            for at, node in enumerate(self.nodes)
            if "grid" in node
        }
        for tensor in self.tensors.values():
            tensor.requires_grad_()

    def convolve(self, at, node, x, values):
        rows, _, bits = node["weights"]
        scales, limits = self.tensors[f"{at}.scales"], (-127, 127) if bits == 8 else (-8, 7)
        weights = self.torch._fake_quantize_learnable_per_channel_affine(
            self.tensors[f"{at}.latent"].view(rows, -1), scales, self.torch.zeros(rows), 0, *limits
        )
        size, step, padding = node.get("window", [1, 1, 0])
        if x.dim() == 4:
            x = self.functions.conv2d(
                x,
                weights.view(rows, size, size, -1).permute(0, 3, 1, 2),
                self.tensors[f"{at}.bias"],
                step,
                padding,
            )
        else:
            x = x @ weights.T + self.tensors[f"{at}.bias"]
        x = x + values[node["residual"]] if "residual" in node else x
        name = node.get("activation")
        return (
            self.functions.gelu(x, approximate="tanh")
            if name == "gelu_tanh"
            else getattr(self.functions, name)(x)
            if name
            else x
        )

    def step(self, at, node, x, values):
        gain, bias = self.tensors.get(f"{at}.gain"), self.tensors.get(f"{at}.bias")
        match node["op"]:
            case "pixels":
                return (x.view(1, *node["size"], 3) * gain + bias).permute(0, 3, 1, 2)
            case "embed" | "position":
                table = self.tensors[f"{at}.weights"] * self.tensors[f"{at}.scales"][:, None]
                x = self.functions.pad(x.flatten(2)[0].T, (0, 0, 1, 0)) if x.dim() == 4 else x
                return table[x] if at == 0 else x + table[: len(x)]
            case "convolve":
                return self.convolve(at, node, x, values)
            case "max_pool":
                return self.functions.max_pool2d(x, *node["window"])
            case "normalize":
                return self.functions.layer_norm(x, gain.shape, gain, bias, node["epsilon"])
            case "attend":
                heads = x.view(len(x), 3, node["heads"], -1).permute(1, 2, 0, 3)
                if bias is not None:
                    table, places = bias.view(node["heads"], -1), self.torch.arange(len(x))
                    reach = table.shape[1] // 2
                    bias = table[:, (places - places[:, None]).clamp(-reach, reach) + reach]
                x = self.functions.scaled_dot_product_attention(*heads, bias).transpose(0, 1).flatten(1)
                return x[:1] if node.get("first_only") else x
            case "mean":
                return x.mean((2, 3)) if x.dim() == 4 else x.mean(0, keepdim=True)
        return {
            "max": lambda: x.amax(0, keepdim=True),
            "first": lambda: x[:1],
            "tanh": x.tanh,
            "unit": lambda: self.functions.normalize(x),
            "round": lambda: x,
        }[node["op"]]()

    def run(self, item):
        values = []
        for at, node in enumerate(self.nodes):
            x = self.step(at, node, values[node["input"]] if values else self.torch.tensor(item), values)
            x = x * self.tensors.get(f"{at}.factors", 1)
            if "grid" in node:
                x = self.torch._fake_quantize_learnable_per_tensor_affine(
                    x, self.tensors[f"{at}.grid"], self.torch.tensor([float(node["grid"][1])]), 0, 255
                )
            values.append(x)
        return values[-1][0]


@pytest.mark.live
@pytest.mark.parametrize("case", tiny.SMALL)
def test_against_pytorch(drive, encoder, tmp_path, case):
    ours = drive("gradients", encoder(case), tmp_path / "graph.safetensors")
    graph = TorchGraph(tmp_path / "graph.safetensors", ours["latents"])
    sum(
        graph.run(item) @ graph.torch.tensor(loss)
        for item, loss in zip(ours["items"], ours["loss"], strict=True)
    ).backward()
    # A sum that differs in its last bit may round to another code, so whole kinds are compared, and loosely.
    for kind, tolerance in {"latent": 0.03, "bias": 0.03, "scales": 0.03, "grid": 0.1}.items():
        names = [name for name in ours["gradients"] if name.endswith(kind)]
        actual = np.concatenate([ours["gradients"][name] for name in names])
        expected = np.concatenate([graph.tensors[name].grad.numpy() for name in names])
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected), kind
