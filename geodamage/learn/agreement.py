"""Measuring which precisions a model tolerates, without labels: against its own fp32 map."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from geodamage.geo.scene import Scene
from geodamage.learn.adapting import sample_windows
from geodamage.learn.model import Model
from geodamage.learn.precision import autocast, half_type, measure_input_ranges, quantised
from geodamage.progress import log
from geodamage.store.card import Card

SAMPLE_PIXELS = 2 << 20
# The F1 of each class against the fp32 map, and the pixels that a class needs to show it.
MIN_AGREEMENT, MIN_PIXELS = 0.98, 2000


def checked_card(model: Model, scenes: Sequence[Scene], device: str) -> Card:
    card, windows = model.card, sample_windows(scenes, model.card, SAMPLE_PIXELS).to(device)
    exact = _classes(model.to(device), windows, None)
    sizes = exact.flatten().bincount(minlength=len(card.classes) + 1)
    if not (shown := [k for k in range(1, len(sizes)) if sizes[k] >= MIN_PIXELS]):
        log.warning("The model finds too little in a sample of the imagery to check its precision.")
        return card

    def agreement(other: Model, dtype: torch.dtype | None) -> float:
        found = _classes(other, windows, dtype)
        pairs = ((found == k, exact == k) for k in shown)
        return min(round(float(2 * (a & b).sum() / (a.sum() + b.sum())), 4) for a, b in pairs)

    measured = {}
    if dtype := half_type(windows.device):
        measured["half"] = agreement(model, dtype)
        card = replace(card, half=measured["half"] >= MIN_AGREEMENT)
    if windows.device.type != "mps":  # it cannot simulate 8 bits
        card = replace(card, input_ranges=measure_input_ranges(model, windows.split(1)))
        measured["int8"] = agreement(quantised(model, card.input_ranges, 8), None)
        card = replace(card, int8_weight_bits=8 if measured["int8"] >= MIN_AGREEMENT else None)
    return replace(card, training=card.training | {"agreement_with_fp32": measured})


def _classes(model: Model, windows: Tensor, dtype: torch.dtype | None) -> Tensor:
    with torch.no_grad(), autocast(windows.device, dtype):
        return torch.cat([model.logits(window).argmax(1) for window in windows.split(1)])
