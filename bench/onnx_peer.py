"""A classifier in ONNX Runtime, exported by PyTorch and quantized by ONNX Runtime's own tools."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from runtimes import median_ms, onnx_session

TOKENS = 128


def read_config(folder: Path) -> Any:
    return json.loads((folder / "config.json").read_text(encoding="utf-8"))


def made_up_inputs(folder: Path) -> dict[str, Any]:
    random = np.random.default_rng(1)
    if "vocab_size" not in read_config(folder):
        return {"pixel_values": random.standard_normal((1, 3, 224, 224), dtype=np.float32)}
    return {
        "input_ids": random.integers(1000, 2000, (1, TOKENS)),
        "attention_mask": np.ones((1, TOKENS), np.int64),
    }


def export(folder: Path, file: Path) -> None:
    import timm
    import torch
    import transformers

    inputs = made_up_inputs(folder)
    if "pretrained_cfg" in read_config(folder):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True)
    elif "pixel_values" in inputs:
        model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    else:
        classifies = read_config(folder)["architectures"][0].endswith("ForSequenceClassification")
        kind = transformers.AutoModelForSequenceClassification if classifies else transformers.AutoModel
        model = kind.from_pretrained(folder, attn_implementation="eager")
    example = tuple(torch.from_numpy(values) for values in inputs.values())
    torch.onnx.export(
        model.eval(),
        example,
        file,
        input_names=list(inputs),
        opset_version=18,
        external_data=False,
        verbose=False,
    )


class OneInput(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Ranges do not change the speed."""

    def __init__(self, folder: Path) -> None:
        self.left = [made_up_inputs(folder)]

    def get_next(self) -> dict[str, Any] | None:
        return self.left.pop() if self.left else None


def variants(folder: Path, work: Path) -> dict[str, Path]:
    """Every form worth timing, made once."""
    is_text = "input_ids" in made_up_inputs(folder)
    # Its dynamic convolutions are slower than floats.
    names = [
        "F32",
        "static QDQ",
        "static operators",
        *(["dynamic", "F32, fused", "dynamic, fused"] * is_text),
    ]
    files = {name: work / f"{name}.onnx" for name in names}
    if all(file.exists() for file in files.values()):
        return files
    export(folder, files["F32"])
    import onnx

    # PyTorch's shapes of the weights are in the way when those are transposed.
    model = onnx.load(files["F32"])
    del model.graph.value_info[:]
    onnx.save(model, files["F32"])
    for name, form in (("static QDQ", QuantFormat.QDQ), ("static operators", QuantFormat.QOperator)):
        quantization.quantize_static(
            files["F32"],
            files[name],
            OneInput(folder),
            quant_format=form,
            per_channel=True,
            activation_type=QuantType.QUInt8,
            op_types_to_quantize=["MatMul", "Gemm"] if is_text else None,
        )
    if is_text:
        from onnxruntime.transformers.optimizer import optimize_model

        quantization.quantize_dynamic(files["F32"], files["dynamic"])
        optimize_model(str(files["F32"])).save_model_to_file(str(files["F32, fused"]))
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(files["F32, fused"], files["dynamic, fused"], extra_options=options)
    return files


def latency_ms(file: Path, folder: Path, threads: int, repeats: int) -> float:
    """The session ends here, so that its threads do not spin beside the next contender."""
    session = onnx_session(file, threads)
    inputs = made_up_inputs(folder)
    if any(given.name == "token_type_ids" for given in session.get_inputs()):
        inputs["token_type_ids"] = np.zeros_like(inputs["input_ids"])
    return median_ms(lambda: session.run(None, inputs), repeats)
