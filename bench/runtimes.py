"""Zubda's exports in the runtimes that they are for."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from PIL import Image


def median_ms(run: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(3 + repeats):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[3:])


def onnx_session(file: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


class LiteRt:
    def __init__(self, file: Path, threads: int) -> None:
        self.interpreter = Interpreter(str(file), num_threads=threads)
        self.interpreter.allocate_tensors()

    def logits(self, pixels: Any) -> Any:
        """From [1][colour][y][x]. They may be codes."""
        [given] = self.interpreter.get_input_details()
        scale, zero = given["quantization"]
        values = np.clip(np.round(pixels / scale) + zero, -128, 127) if scale else pixels
        self.interpreter.set_tensor(given["index"], values.transpose(0, 2, 3, 1).astype(given["dtype"]))
        self.interpreter.invoke()
        return self.interpreter.get_tensor(self.interpreter.get_output_details()[0]["index"])


def prepared(file: Path, steps: Any) -> Any:
    """By an export's `preprocessing`."""
    picture = Image.open(file).convert("RGB")
    resize, (height, width) = steps["resize"], steps["crop"]
    size = (
        resize[::-1]
        if isinstance(resize, list)
        else [resize * side // min(picture.size) for side in picture.size]
    )
    picture = picture.resize((size[0], size[1]), Image.Resampling[steps["interpolation"].upper()])
    halve: Callable[[float], int] = round if steps["crop_rounds_to_even"] else int
    left, top = halve((size[0] - width) / 2), halve((size[1] - height) / 2)
    pixels = np.asarray(picture.crop((left, top, left + width, top + height))) * steps["rescale"]
    return ((pixels - steps["mean"]) / steps["std"]).transpose(2, 0, 1)[None].astype(np.float32)


def accuracies(onnx_file: Path, tflite_file: Path, classes: Path, threads: int) -> dict[str, float]:
    """On a folder that has a folder for each class, named by its number."""
    session, interpreter = onnx_session(onnx_file, threads), LiteRt(tflite_file, 1)
    steps = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    hits = []
    for file in sorted(classes.glob("*/*")):
        pixels = prepared(file, steps)
        outputs = session.run(None, {"pixel_values": pixels})[0], interpreter.logits(pixels)
        hits.append([logits.argmax() == int(file.parent.name) for logits in outputs])
    return dict(zip(("onnx", "tflite"), np.mean(hits, axis=0), strict=True))
