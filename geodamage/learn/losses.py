"""Losses over the labels that are known."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from geodamage.geo.polygons import UNDAMAGED
from geodamage.learn.model import Model
from geodamage.store.dataset import PRESENT, UNKNOWN, LabelledScene

FOCAL_GAMMA = 2
GRADE_WEIGHT = 0.5
# Most buildings are undamaged, so that a doubtful one would otherwise be called so.
UNDAMAGED_WEIGHT = 1 / 3


def targets(labels: Tensor, exclusive: bool) -> tuple[Tensor, Tensor]:
    """Where each class is present, and where that is known. If exclusive, a later class wins."""
    present, known = labels == PRESENT, labels != UNKNOWN
    if exclusive:
        present = present & (present.flip(1).cumsum(1).flip(1) == 1)
        known = known | present.any(1, keepdim=True)
    return present, known


def inverse_shares(scenes: Sequence[LabelledScene], classes: Sequence[str]) -> list[float]:
    """Weights that give background and each class an equal say over all tiles."""
    counts = np.array([sum(np.sum(s.pixels.get(name, 0)) for s in scenes) for name in classes])
    total = sum(scene.record.tiles * scene.record.size**2 for scene in scenes)
    shares = np.append(1 - counts.sum() / total, counts / total).clip(1e-4)
    return (1 / shares / len(shares)).tolist()


class Objective(nn.Module):
    """A model with its loss, since DistributedDataParallel syncs only what a forward uses."""

    weights: Tensor | None

    def __init__(
        self, model: Model, kind: str = "dice", weights: Sequence[float] | None = None
    ) -> None:
        super().__init__()
        self.model, self.kind = model, kind
        self.register_buffer("weights", None if weights is None else torch.tensor(weights), False)

    def forward(self, pixels: Tensor, labels: Tensor) -> tuple[Tensor, Tensor | None]:
        """The loss, and the logits, which a network may withhold in training."""
        model = self.model
        present, known = targets(labels, model.card.exclusive)
        if set_loss := getattr(model.network, "set_loss", None):
            masks = torch.cat([~present.any(1, keepdim=True), present], 1)
            return set_loss(model.image(pixels), masks, known.all(1, keepdim=True), self.weights)
        logits = model.logits(pixels)
        return self.of_logits(logits, present, known), logits

    def of_logits(self, logits: Tensor, present: Tensor, known: Tensor) -> Tensor:
        exclusive = self.model.card.exclusive
        each = (_exclusive_entropy if exclusive else _independent_entropy)(logits, present, known)
        if self.kind == "focal":
            each = each * (1 - (-each).exp()) ** FOCAL_GAMMA
        if self.weights is not None:
            extra = (self.weights[1:] - self.weights[0]).view(-1, 1, 1) * present
            each = each * (self.weights[0] + (extra.sum(1) if exclusive else extra))
        loss = each.sum() / (known.any(1) if exclusive else known).sum().clamp(min=1)
        if self.kind == "dice" and self.model.card.graded:
            return loss + _grading_loss(
                logits, present, known, self.model.card.classes[0] in UNDAMAGED
            )
        if self.kind == "dice":
            return loss + _dice(self.model.scores(logits) * known, present)
        return loss


def _independent_entropy(logits: Tensor, present: Tensor, known: Tensor) -> Tensor:
    each = functional.binary_cross_entropy_with_logits(logits, present.float(), reduction="none")
    return each * known


def _exclusive_entropy(logits: Tensor, present: Tensor, known: Tensor) -> Tensor:
    """An unlabelled pixel may be background, or any class that was not labelled there."""
    unlabelled = ~present.any(1, keepdim=True)
    possible = torch.cat([unlabelled, present | ~known], 1)
    return logits.logsumexp(1) - logits.masked_fill(~possible, -1e9).logsumexp(1)


def _grading_loss(logits: Tensor, present: Tensor, known: Tensor, has_undamaged: bool) -> Tensor:
    """Finding buildings, and grading those that are there. Few pixels are, so each counts apart."""
    building = present.any(1, keepdim=True)
    found = (1 - logits.softmax(1)[:, :1]) * known.all(1, keepdim=True)
    grades = logits[:, 1:].log_softmax(1)
    weights = present.float()
    weights[:, 0] *= UNDAMAGED_WEIGHT if has_undamaged else 1
    entropy = -(grades * weights).sum() / weights.sum().clamp(min=1)
    return _dice(found, building) + GRADE_WEIGHT * (
        entropy + _dice(grades.exp() * building, present)
    )


def _dice(scores: Tensor, present: Tensor) -> Tensor:
    overlap, total = (scores * present).sum((0, 2, 3)), (scores + present).sum((0, 2, 3))
    # For a class that the batch lacks, Dice is near its worst however good the scores are.
    counted = present.sum((0, 2, 3)) > 0
    return ((1 - (2 * overlap + 1) / (total + 1)) * counted).sum() / counted.sum().clamp(min=1)
