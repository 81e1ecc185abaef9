"""The networks alone, with random weights: the presets, the papers' U-Nets, and imported Swin-L."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.commands import Row
from benchmarks.inputs import Inputs
from geodamage.geo.blocks import thread_count
from geodamage.learn.devices import find_devices
from geodamage.learn.runtime import Runtime, runtime_for
from geodamage.store.card import IMAGENET, Card, ModelFile

SIDE = 512
UNETS = [
    ("light-unet", "resnet18"),
    ("light-unet", "convnext_tiny"),
    ("unet", "convnext_tiny"),
    ("attention-unet", "convnext_tiny"),
    ("unet3plus", "convnext_tiny"),
]


def _random_model(path: Path, arch: str, encoder: str, **fields: Any) -> ModelFile:
    from geodamage.learn.model import build_model
    from geodamage.learn.model_file import save_model

    card = Card(arch, encoder, ["hole"], True, 0.05, window=SIDE, padding=0, **IMAGENET | fields)
    save_model(build_model(card), path)
    return ModelFile.open(path)


def _megapixels_a_second(runtime: Runtime, batch: int) -> float:
    pixels = runtime.put(
        np.random.default_rng(0).integers(0, 256, (batch, SIDE, SIDE, 3), np.uint8)
    )
    runtime.get(runtime.scores(pixels))  # the first run is slow
    began, runs = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < 3:
        runtime.get(runtime.scores(pixels))
        runs += 1
    return runs * batch * SIDE**2 / 1e6 / seconds


def _by_default(file: ModelFile) -> tuple[str, float]:
    runtime = runtime_for(file, find_devices("auto")[0], "auto", thread_count(), SIDE)
    return runtime.description, _megapixels_a_second(runtime, runtime.batch_size(SIDE**2))


def networks(inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    for arch, encoder in UNETS:
        how, rate = _by_default(_random_model(out / "m.safetensors", arch, encoder))
        yield {"arch": arch, "encoder": encoder, "runtime": how, "Mpx/s": rate}


def imported(inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    """Against what ArcGIS does: torch in fp32, four windows at a time."""
    from geodamage.learn.networks.mask2former import HEAD, SWINS
    from geodamage.learn.torch_runtime import TorchRuntime

    layout = {**SWINS["swin-large"], **HEAD, "norm": "batch"}
    file = _random_model(out / "m.safetensors", "mask2former", "swin", layout=layout)
    plain = _megapixels_a_second(
        TorchRuntime(file, find_devices("auto")[0], "fp32", thread_count()), 4
    )
    for how, rate in (("torch fp32, batch 4", plain), _by_default(file)):
        yield {"runtime": how, "Mpx/s": rate, "ratio": rate / plain}
