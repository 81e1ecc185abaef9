"""Measure which shortcuts a trained model tolerates, so that its card can switch them on."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from geodamage.learn.networks import Model
from geodamage.learn.precision import measure_input_ranges, quantised
from geodamage.learn.sampling import Crops
from geodamage.learn.split import Cell
from geodamage.learn.validation import Score, read_examples, score
from geodamage.store.card import Card

LARGE_WINDOW = 1024
PADDING = 32
CALIBRATION_BATCHES, CALIBRATION_BATCH = 6, 2
# The coarser of the two ranges that CPUs use for 8-bit weights.
NARROW_WEIGHTS = 63
# The F1 that a shortcut may cost on validation.
TOLERANCE = 0.005


def tuned_card(model: Model, crops: Crops, cells: Sequence[Cell], pixels: int) -> Card:
    """Spend about so many pixels of inference on each measurement."""
    model.eval()
    card, measured = model.card, {}
    cells = sorted(cells, key=_evenness)
    if card.input_size is None and crops.size < LARGE_WINDOW:
        few = cells[: max(1, pixels // LARGE_WINDOW**2)]
        small, large = (
            score(model, read_examples(few, card, size, surroundings=True), 1)
            for size in (crops.size, LARGE_WINDOW)
        )
        measured["window"] = {str(crops.size): small.mean_f1, str(LARGE_WINDOW): large.mean_f1}
        if _holds(small, large):
            card = replace(
                card, window=LARGE_WINDOW, padding=PADDING, any_size=_takes_narrow(model)
            )

    numbers = torch.arange(CALIBRATION_BATCHES * CALIBRATION_BATCH).split(CALIBRATION_BATCH)
    samples = (
        torch.stack([torch.from_numpy(crops[int(n)][0]) for n in batch]) for batch in numbers
    )
    ranges = measure_input_ranges(model, (batch.to(model.mean.device) for batch in samples))
    examples = read_examples(cells[: max(1, pixels // 4 // crops.size**2)], card, crops.size)
    exact = score(model, examples, 2, half=False)
    rounded = score(quantised(model, ranges, NARROW_WEIGHTS), examples, 2, half=False)
    measured["precision"] = {"fp32": exact.mean_f1, "int8": rounded.mean_f1}
    training = card.training | {"measured_f1": measured}
    return replace(card, int8=_holds(exact, rounded), input_ranges=ranges, training=training)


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
            model(torch.zeros(1, 128, 256, 3, dtype=torch.uint8, device=model.mean.device))
    except (RuntimeError, AssertionError):
        return False
    return True
