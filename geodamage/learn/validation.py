"""Scoring a model on the held-out cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from geodamage.geo.box import Box
from geodamage.geo.mosaic import fill_gaps
from geodamage.learn.losses import segmentation_loss, targets
from geodamage.learn.networks import Model
from geodamage.learn.precision import autocast, half_type
from geodamage.learn.split import Cell
from geodamage.store.card import Card
from geodamage.store.dataset import UNKNOWN

Examples = tuple[Tensor, Tensor]


def read_examples(
    cells: Sequence[Cell], card: Card, size: int, surroundings: bool = False
) -> Examples:
    """Each cell in the middle of a window. Only the cell is labelled, and by default visible."""
    pixels, labels = [], []
    for scene, cell in cells:
        margin = (size - cell.width) // 2
        window = Box.square(cell.left - margin, cell.top - margin, size)
        rgb, valid, planes = scene.read(window, card.classes)
        inside = np.zeros_like(valid)
        inside[(cell & window).within(window)] = True
        planes[:, ~inside] = UNKNOWN
        fill_gaps(rgb, valid if surroundings else valid & inside, card.blank_colour)
        pixels.append(rgb)
        labels.append(planes)
    return torch.from_numpy(np.stack(pixels)), torch.from_numpy(np.stack(labels))


@dataclass(frozen=True)
class Score:
    loss: float
    f1: dict[str, float | None]  # None for a class that validation lacks

    @property
    def mean_f1(self) -> float | None:
        known = [value for value in self.f1.values() if value is not None]
        return sum(known) / len(known) if known else None


def score(model: Model, examples: Examples, batch_size: int, half: bool = True) -> Score:
    device, card = model.mean.device, model.card
    dtype = half_type(device) if half else None
    loss, counts = 0.0, torch.zeros(3, len(card.classes), dtype=torch.int64)
    model.eval()
    for pixels, labels in zip(*(each.split(batch_size) for each in examples), strict=True):
        pixels, labels = pixels.to(device), labels.to(device)
        with torch.no_grad():
            with autocast(device, dtype):
                logits = model.logits(pixels)
            loss += segmentation_loss(model, logits, labels).item() * len(pixels)
        present, known = targets(labels, card.exclusive)
        found = (logits == logits.amax(1, keepdim=True))[:, 1:] if card.exclusive else logits >= 0
        counts += torch.stack(
            [m.sum((0, 2, 3)) for m in (found & present, found & known, present)]
        ).cpu()
    f1 = [2 * hits / (found + true) if true else None for hits, found, true in counts.T.tolist()]
    return Score(loss / len(examples[0]), dict(zip(card.classes, f1, strict=True)))
