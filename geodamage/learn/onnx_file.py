"""A model as ONNX, checked against the original."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import torch

from geodamage.errors import GeodamageError, InputError
from geodamage.learn.model import Model
from geodamage.learn.recipe import MASK2FORMER
from geodamage.store.prediction import THRESHOLD

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

try:
    import onnx
    import onnxruntime
except ModuleNotFoundError as error:
    raise InputError(
        f"export onnx needs {error.name}. Run: pip install 'geodamage[onnx]'"
    ) from None

onnxruntime.disable_telemetry_events()

OPSET = 17
INPUT, OUTPUT = "pixels", "scores"
TOLERANCE = 1e-3


def write_onnx(model: Model, path: Path, tags: dict[str, str]) -> None:
    card = model.card
    axes = {0: "batch"}, {0: "batch"}
    if not _fixed_side(model):
        axes = {0: "batch", 1: "rows", 2: "columns"}, {0: "batch", 2: "rows", 3: "columns"}
    side = _fixed_side(model) or 128 * card.downsample
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                model, (_pattern(1, side, side, card.channels),), path,
                input_names=[INPUT], output_names=[OUTPUT],
                dynamic_axes={INPUT: axes[0], OUTPUT: axes[1]}, opset_version=OPSET, dynamo=False,
            )  # fmt: skip
    except RuntimeError as error:
        raise GeodamageError(f"{card.arch} on {card.encoder} has no ONNX form: {error}") from error
    thresholds = {name: card.thresholds.get(name, THRESHOLD) / 100 for name in card.classes}
    facts = {
        "classes": card.classes, "exclusive": card.exclusive, "resolution": card.resolution,
        "thresholds": None if card.exclusive else thresholds, "units": card.units,
        "graded": card.graded,
        "window": card.window, "padding": card.padding, "size_multiple": 32 * card.downsample,
        "blank_colour": card.blank_colour, "difference": _difference(model, path, side),
    }  # fmt: skip
    graph = onnx.load(path)
    texts = {name: json.dumps(value, ensure_ascii=False) for name, value in facts.items()}
    onnx.helper.set_model_props(graph, texts | tags)
    onnx.save(graph, path)


def read_tags(path: Path) -> dict[str, str]:
    """Empty for a file that is not ONNX."""
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load(path, load_external_data=False)
    except DecodeError:
        return {}
    return {entry.key: entry.value for entry in graph.metadata_props}


def _fixed_side(model: Model) -> int | None:
    """Tracing bakes the size into networks that count their tokens in Python."""
    card = model.card
    counts_tokens = card.arch == MASK2FORMER or "side" in card.layout
    return card.window if counts_tokens else card.only_window


def _pattern(count: int, height: int, width: int, channels: int) -> torch.Tensor:
    coarse = np.random.default_rng(0).integers(
        0, 256, (count, height // 8, width // 8, channels), np.uint8
    )
    return torch.from_numpy(coarse.repeat(8, 1).repeat(8, 2))


def _difference(model: Model, path: Path, side: int) -> float:
    """The largest gap in a score, at another batch size and shape than were traced."""
    shape = (side, side) if _fixed_side(model) else (side // 2, side * 3 // 2)
    pixels = _pattern(2, *shape, model.card.channels)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        gap = abs(session.run([OUTPUT], {INPUT: pixels.numpy()})[0] - model(pixels).numpy())
    if not gap.max() <= TOLERANCE:
        raise GeodamageError(f"The ONNX model differs from the original by {gap.max():.2g}.")
    return float(gap.max())
