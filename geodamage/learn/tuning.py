"""Measure which shortcuts a trained model tolerates, so that its card can switch them on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from geodamage.learn.losses import Objective
from geodamage.learn.model import Model
from geodamage.learn.precision import measure_input_ranges, quantised
from geodamage.learn.recipe import MASK2FORMER
from geodamage.learn.sampling import Crops
from geodamage.learn.split import Cell
from geodamage.learn.validation import Score, read_examples, score
from geodamage.progress import log
from geodamage.store.card import Card

# In the network's pixels, and in the dataset's.
LARGE_WINDOW, LARGEST_WINDOW = 1024, 2048
PADDING = 32
CALIBRATION_CROPS = 12
# The F1 that a shortcut may cost on validation.
TOLERANCE = 0.005

# The card's fields that a trial sets, and the F1 scores that it measured.
Trial = tuple[dict[str, Any], dict[str, float | None]]


def tuned_card(
    objective: Objective, crops: Crops, cells: Sequence[Cell], pixels: int, downsample: int
) -> Card:
    """Spend about so many pixels of inference on each measurement."""
    model = objective.model
    # MPS cannot simulate 8 bits.
    objective.eval().to("cpu" if model.mean.device.type == "mps" else model.mean.device)
    card, measured = model.card, {}
    cells, large = sorted(cells, key=_evenness), min(LARGE_WINDOW, LARGEST_WINDOW // downsample)
    trials = {
        "window": lambda: _try_large_windows(objective, crops, cells, pixels, large),
        "precision": lambda: _try_int8(objective, crops, cells, pixels),
    }
    for name, trial in trials.items():
        try:
            fields, measured[name] = trial()
            card = replace(card, **fields)
        except (RuntimeError, AssertionError) as error:  # no shortcut is worth losing the model
            log.warning(f"A faster {name} could not be tried, so it stays off: {error}")
    return replace(card, training=card.training | {"measured_f1": measured})


def _try_large_windows(
    objective: Objective, crops: Crops, cells: Sequence[Cell], pixels: int, size: int
) -> Trial:
    model = objective.model
    # Mask2Former's queries are shared out over a window, so its size is part of what they learn.
    if model.card.input_size is not None or crops.size >= size or model.card.arch == MASK2FORMER:
        return {}, {}
    few = cells[: max(1, pixels // size**2)]
    small, large = (
        score(objective, read_examples(few, model.card, side, surroundings=True), 1)
        for side in (crops.size, size)
    )
    fields = {"window": size, "padding": PADDING, "any_size": _takes_narrow(model)}
    scores = {str(crops.size): small.mean_f1, str(size): large.mean_f1}
    return fields if _holds(small, large) else {}, scores


def _try_int8(objective: Objective, crops: Crops, cells: Sequence[Cell], pixels: int) -> Trial:
    model = objective.model
    samples = torch.from_numpy(np.stack([crops[number][0] for number in range(CALIBRATION_CROPS)]))
    ranges = measure_input_ranges(model, samples.to(model.mean.device).split(2))
    examples = read_examples(cells[: max(1, pixels // 4 // crops.size**2)], model.card, crops.size)
    exact = score(Objective(model), examples, 2, half=False)
    fields: dict[str, Any] = {"input_ranges": ranges}
    scores = {"fp32": exact.mean_f1}
    for bits in (7, 8):  # CPUs without VNNI need 7
        rounded = score(Objective(quantised(model, ranges, bits)), examples, 2, half=False)
        scores[f"int8, {bits}-bit weights"] = rounded.mean_f1
        if _holds(exact, rounded):
            return fields | {"int8_weight_bits": bits}, scores
    return fields, scores


def _evenness(cell: Cell) -> int:
    """A cell that is half object and half background tells the most."""
    return abs(2 * cell.scene.shapes.runs(cell.box).area - cell.box.area)


def _holds(reference: Score, shortcut: Score) -> bool:
    """F1 says nothing of a model that finds nothing yet, so the loss must hold too."""
    drop = (reference.mean_f1 or 0) - (shortcut.mean_f1 or 0)
    return drop <= TOLERANCE and shortcut.loss <= 1.05 * reference.loss + 0.005


def _takes_narrow(model: Model) -> bool:
    try:
        with torch.no_grad():
            model(model.mean.new_zeros(1, 32, 96, model.card.channels, dtype=torch.uint8))
    except (RuntimeError, AssertionError):
        return False
    return True
