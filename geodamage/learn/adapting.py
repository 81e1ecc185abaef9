"""Adapting a model to new imagery without labels, by its BatchNorm statistics (AdaBN)."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from geodamage.errors import InputError, require
from geodamage.geo.box import Box
from geodamage.geo.mosaic import fill_gaps
from geodamage.geo.scene import Scene
from geodamage.learn.model_file import save_model
from geodamage.learn.precision import autocast, half_type, measure_input_ranges
from geodamage.learn.torch_runtime import load_unchanged
from geodamage.store.card import Card, ModelFile

SAMPLE_PIXELS, BATCH_PIXELS = 4 << 20, 1 << 20  # as the network sees them
TRIES_PER_WINDOW = 20
# The new ground holds other shares of each class than the training crops, which says nothing
# about the camera or the light. So the old statistics keep a say.
NEW_SHARE = 0.5


def adapt_model(file: ModelFile, scenes: Sequence[Scene], device: str, path: Path) -> None:
    model = load_unchanged(file).to(device)
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    require(norms, f"{file.path} has no BatchNorm layer, so --adapt can do nothing for it.")
    windows = sample_windows(scenes, model.card, SAMPLE_PIXELS).to(device)
    per_batch = max(2, BATCH_PIXELS * model.card.downsample**2 // windows[0, ..., 0].numel())
    batches = windows.tensor_split(max(1, len(windows) // per_batch))
    before = [{name: kept.clone() for name, kept in norm.named_buffers()} for norm in norms]
    for norm in norms:
        norm.reset_running_stats()
        norm.train().momentum = None  # a plain mean over the batches
    with torch.no_grad(), autocast(windows.device, half_type(windows.device)):
        for batch in batches:
            model(batch)
    for norm, old in zip(norms, before, strict=True):
        for name in ("running_mean", "running_var"):
            getattr(norm, name).lerp_(old[name], 1 - NEW_SHARE)
    if model.eval().card.input_ranges:
        ranges = measure_input_ranges(model, batches[0].split(2))
        model.card = replace(model.card, input_ranges=ranges)
    save_model(model, path)


def sample_windows(scenes: Sequence[Scene], card: Card, pixels: int) -> Tensor:
    """Windows spread evenly over the imagery; whole ones if there are enough."""
    side = card.only_window or card.training.get("crop", 256) * card.downsample
    count = max(2, pixels * card.downsample**2 // side**2)
    areas, rng = np.array([scene.grid.box.area for scene in scenes]), np.random.default_rng(0)
    count = min(count, 2 + 2 * areas.sum() // side**2)
    found: list[tuple[float, int, Box]] = []
    for _ in range(TRIES_PER_WINDOW * count):
        index = rng.choice(len(scenes), p=areas / areas.sum())
        top, left = (int(rng.integers(max(1, n - side + 1))) for n in scenes[index].grid.box.shape)
        box = Box.square(left, top, side)
        if seen := _share_seen(scenes[index], box):
            found.append((seen, index, box))
        if sum(seen == 1 for seen, *_ in found) == count:
            break
    require(found, "A sample of the imagery holds no valid pixel.")
    best = sorted(found, key=lambda each: -each[0])[:count]
    windows = []
    for _, index, box in best * (2 if len(best) == 1 else 1):
        rgb, valid = scenes[index].read(box)
        fill_gaps(rgb, valid, card.blank_colour)
        windows.append(rgb[..., : card.channels])
    return torch.from_numpy(np.stack(windows))


def _share_seen(scene: Scene, box: Box) -> float:
    try:
        return float(scene.read(box & scene.grid.box)[1].mean())
    except InputError:  # the image's own turn will report it
        return 0.0
