"""Cross-entropy and Dice over the labels that are known."""

import torch
from torch import Tensor
from torch.nn import functional

from geodamage.learn.networks import Model
from geodamage.store.dataset import PRESENT, UNKNOWN


def targets(labels: Tensor, exclusive: bool) -> tuple[Tensor, Tensor]:
    """Where each class is present, and where that is known. If exclusive, a later class wins."""
    present, known = labels == PRESENT, labels != UNKNOWN
    if exclusive:
        present = present & (present.flip(1).cumsum(1).flip(1) == 1)
        known = known | present.any(1, keepdim=True)
    return present, known


def segmentation_loss(model: Model, logits: Tensor, labels: Tensor) -> Tensor:
    present, known = targets(labels, model.card.exclusive)
    entropy = _exclusive_entropy if model.card.exclusive else _independent_entropy
    return entropy(logits, present, known) + _dice(model.scores(logits) * known, present)


def _independent_entropy(logits: Tensor, present: Tensor, known: Tensor) -> Tensor:
    each = functional.binary_cross_entropy_with_logits(logits, present.float(), reduction="none")
    return (each * known).sum() / known.sum().clamp(min=1)


def _exclusive_entropy(logits: Tensor, present: Tensor, known: Tensor) -> Tensor:
    """An unlabelled pixel may be background, or any class that was not labelled there."""
    unlabelled = ~present.any(1, keepdim=True)
    possible = torch.cat([unlabelled, present | ~known], 1)
    each = logits.logsumexp(1) - logits.masked_fill(~possible, -1e9).logsumexp(1)
    return each.sum() / known.any(1).sum().clamp(min=1)


def _dice(scores: Tensor, present: Tensor) -> Tensor:
    overlap, total = (scores * present).sum((0, 2, 3)), (scores + present).sum((0, 2, 3))
    # For a class that the batch lacks, Dice is near its worst however good the scores are.
    counted = present.sum((0, 2, 3)) > 0
    return ((1 - (2 * overlap + 1) / (total + 1)) * counted).sum() / counted.sum().clamp(min=1)
