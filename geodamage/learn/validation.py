"""Scoring a model on the held-out cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from geodamage.geo.box import Box
from geodamage.geo.mosaic import fill_gaps
from geodamage.learn.losses import Objective, targets
from geodamage.learn.model import Model
from geodamage.learn.precision import autocast, half_type
from geodamage.learn.split import Cell
from geodamage.store.card import Card
from geodamage.store.dataset import UNKNOWN
from geodamage.store.prediction import THRESHOLD

THRESHOLD_RANGE, THRESHOLD_SLACK = (20, 81), 0.005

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
    thresholds: dict[str, int]  # those that would clearly beat the usual one

    @property
    def mean_f1(self) -> float | None:
        known = [value for value in self.f1.values() if value is not None]
        return sum(known) / len(known) if known else None


def score(objective: Objective, examples: Examples, batch_size: int, half: bool = True) -> Score:
    model = objective.eval().model
    device, card = model.mean.device, model.card
    dtype = half_type(device) if half else None
    loss, counts = 0.0, torch.zeros(len(card.classes), 2, 101, dtype=torch.int64)
    for pixels, labels in zip(*(each.split(batch_size) for each in examples), strict=True):
        pixels, labels = pixels.to(device), labels.to(device)
        with torch.no_grad(), autocast(device, dtype):
            batch_loss, logits = objective(pixels, labels)
        loss += batch_loss.item() * len(pixels)
        counts += _histogram(model, logits, labels).cpu()
    # For each class and threshold: the pixels found falsely, and those found truly.
    false, hits = counts.flip(2).cumsum(2).flip(2).double().numpy().transpose(1, 0, 2)
    curves = 2 * hits / (false + hits + hits[:, :1]).clip(1)
    scored = {
        name: f1 for name, f1, true in zip(card.classes, curves, hits, strict=True) if true[0]
    }
    f1 = {name: float(scored[name][THRESHOLD]) if name in scored else None for name in card.classes}
    better = {name: _best_threshold(curve) for name, curve in scored.items()}
    return Score(loss / len(examples[0]), f1, {k: v for k, v in better.items() if v != THRESHOLD})


def _histogram(model: Model, logits: Tensor, labels: Tensor) -> Tensor:
    """Known pixels by class, by absent or present, and by score in percent."""
    present, known = targets(labels, model.card.exclusive)
    if model.card.graded:  # the grades together stand against background
        grades = logits[:, 1:]
        is_building = grades.logsumexp(1, keepdim=True) >= logits[:, :1]
        percent = 100 * (is_building & (grades == grades.amax(1, keepdim=True)))
    elif model.card.exclusive:
        percent = 100 * (logits == logits.amax(1, keepdim=True))[:, 1:]
    else:
        percent = (100 * logits.sigmoid().nan_to_num()).long()
    classes = torch.arange(present.shape[1], device=logits.device).view(-1, 1, 1)
    bins = ((2 * classes + present) * 101 + percent)[known]
    return bins.bincount(minlength=202 * len(classes)).view(-1, 2, 101)


def _best_threshold(f1: np.ndarray) -> int:
    """The one nearest the usual that comes close to the best, since validation is only a sample."""
    candidates = np.arange(*THRESHOLD_RANGE)
    good = candidates[f1[candidates] >= f1[candidates].max() - THRESHOLD_SLACK]
    return int(good[abs(good - THRESHOLD).argmin()])
