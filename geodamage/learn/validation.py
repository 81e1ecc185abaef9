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

Examples = tuple[Tensor, Tensor]


def read_examples(
    cells: Sequence[Cell], card: Card, size: int, surroundings: bool = False
) -> Examples:
    """Each cell in the middle of a window. Only the cell is labelled, and by default visible."""
    pixels, labels = [], []
    for scene, cell in cells:
        margin = (size - cell.width) // 2
        window = Box.square(cell.left - margin, cell.top - margin, size)
        rgb, valid, planes = scene.read(window, card.outputs)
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
    percents: np.ndarray  # the scores themselves

    @property
    def mean_f1(self) -> float | None:
        known = [value for value in self.f1.values() if value is not None]
        return sum(known) / len(known) if known else None


def score(objective: Objective, examples: Examples, batch_size: int, half: bool = True) -> Score:
    model = objective.eval().model
    device, card = model.mean.device, model.card
    dtype = half_type(device) if half else None
    count = len(card.classes)
    loss, counts, percents = 0.0, torch.zeros(3, count, dtype=torch.int64), []
    for pixels, labels in zip(*(each.split(batch_size) for each in examples), strict=True):
        pixels, labels = pixels.to(device), labels.to(device)
        with torch.no_grad(), autocast(device, dtype):
            batch_loss, logits = objective(pixels, labels)
        loss += batch_loss.item() * len(pixels)
        present, known = targets(labels[:, :count], card.exclusive)
        percent = _percents(model, logits)
        found = (percent >= THRESHOLD) & known
        counts += torch.stack([found & present, found, present]).sum((1, 3, 4)).cpu()
        percents.append(percent.cpu())
    f1 = {
        name: 2 * hits / (called + true) if true else None
        for name, (hits, called, true) in zip(card.classes, counts.T.tolist(), strict=True)
    }
    return Score(loss / len(examples[0]), f1, torch.cat(percents).numpy())


def _percents(model: Model, logits: Tensor) -> Tensor:
    """Of exclusive classes, 100 for the one that wins."""
    if model.card.graded:  # the grades together stand against background
        grades = logits[:, 1:]
        is_building = grades.logsumexp(1, keepdim=True) >= logits[:, :1]
        return 100 * (is_building & (grades == grades.amax(1, keepdim=True))).byte()
    if model.card.exclusive:
        return 100 * (logits == logits.amax(1, keepdim=True))[:, 1:].byte()
    return (100 * model.class_scores(logits).nan_to_num()).byte()
