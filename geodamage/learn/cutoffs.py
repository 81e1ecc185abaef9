"""Each class's threshold and least area, chosen for the list of buildings and not for pixels alone.

One false speck marks a whole building as damaged, yet costs next to nothing in pixel F1.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import cv2
import numpy as np
import shapely

from geodamage.learn.validation import Examples
from geodamage.store.card import Card
from geodamage.store.dataset import PRESENT, UNKNOWN, LabelledScene
from geodamage.store.prediction import THRESHOLD

# A speck is under this share of the size that nine in ten of the labelled objects reach, in the
# dataset with the smallest.
SPECK_SHARE, SMALL_PERCENTILE = 0.5, 10
THRESHOLDS, AREA_FACTORS = range(20, 81, 5), (1, 2, 4)
# Validation is only a sample, so the usual values stay unless others beat them by more.
SLACK = 0.02
# Where no building is labelled, squares of so many pixels stand in for them.
SQUARE = 64
MOST_PIXELS = 8 << 20  # of each class, which take a second or two


def usual_cutoffs(card: Card, scenes: Sequence[LabelledScene], earlier: Card | None) -> Card:
    """Those of the earlier model, or else what the sizes of the labels suggest."""
    areas: dict[str, float] = {}
    for dataset, name in product({scene.dataset for scene in scenes}, card.classes):
        own = (s.objects[s.object_classes == name] for s in scenes if s.dataset == dataset)
        if len(sizes := shapely.area(np.concatenate(list(own)))):
            small = np.percentile(sizes, SMALL_PERCENTILE) * card.resolution**2
            areas[name] = min(float(f"{SPECK_SHARE * small:.2g}"), areas.get(name, np.inf))
    areas, thresholds = {name: areas[name] for name in card.classes if name in areas}, {}
    if earlier and earlier.units == card.units:
        areas |= {k: area for k, area in earlier.min_areas.items() if k in card.classes}
        thresholds = {k: value for k, value in earlier.thresholds.items() if k in card.classes}
    return replace(card, min_areas=areas, thresholds={} if card.exclusive else thresholds)


def tuned_cutoffs(card: Card, percents: np.ndarray, examples: Examples) -> Card:
    """`percents` are the model's scores for the examples."""
    labels, thresholds, areas = examples[1].numpy(), {}, dict(card.min_areas)
    for index, name in enumerate(card.classes):
        true = (labels[:, index] == PRESENT).any((1, 2))
        if name not in areas or not true.any():
            continue
        rows = np.flatnonzero(true | (percents[:, index].max((1, 2)) >= THRESHOLDS[0]))
        rows = rows[:: math.ceil(len(rows) * percents[0, 0].size / MOST_PIXELS)]
        # Every building holds some building, so that class goes by its pixels.
        units = None if index == card.outline else [_units(labels[row], card) for row in rows]
        merits = _merits(
            _stacked(percents[rows, index], 0),
            _stacked(labels[rows, index], UNKNOWN),
            None if units is None else _stacked(units, 0),
            areas[name] / card.resolution**2,
        )
        good = [pair for pair, merit in merits.items() if merit >= max(merits.values()) - SLACK]
        threshold, factor = min(good, key=lambda pair: abs(pair[0] - THRESHOLD) + 5 * pair[1])
        thresholds[name], areas[name] = threshold, areas[name] * factor
    tuned = {name: value for name, value in thresholds.items() if value != THRESHOLD}
    return replace(card, thresholds=tuned, min_areas=areas)


def _stacked(planes: Sequence[np.ndarray] | np.ndarray, between: int) -> np.ndarray:
    """One above the other, with a row that keeps their regions apart."""
    padded = np.pad(np.asarray(planes), ((0, 0), (0, 1), (0, 0)), constant_values=between)
    return padded.reshape(-1, padded.shape[2])


def _units(labels: np.ndarray, card: Card) -> np.ndarray:
    """Where the things are that a list would name. Touching ones are kept apart."""
    if card.outline is not None and (labels[card.outline] != UNKNOWN).any():
        return np.logical_and(
            labels[card.outline] == PRESENT, ~(card.edges & (labels[-1] == PRESENT))
        )
    rows, columns = np.indices(labels.shape[1:]) % SQUARE
    return (rows > 0) & (columns > 0)


def _merits(
    scores: np.ndarray, truth: np.ndarray, units: np.ndarray | None, least: float
) -> dict[tuple[int, int], float]:
    """By threshold and multiple of the least area: the mean of the F1 by pixel and by unit."""
    judged = np.flatnonzero((truth == PRESENT) | ((scores >= THRESHOLDS[0]) & (truth != UNKNOWN)))
    true, merits = truth.take(judged) == PRESENT, {}
    if units is not None:
        count, numbers = cv2.connectedComponents(units.view(np.uint8), connectivity=4)
        unit = numbers.take(judged)

    def units_with(pixels: np.ndarray) -> np.ndarray:
        return np.bincount(unit[pixels], minlength=count)[1:] > 0

    for threshold in THRESHOLDS:
        mask = (scores >= threshold).view(np.uint8)
        region = cv2.connectedComponents(mask, connectivity=4)[1].take(judged)
        size = np.bincount(region)[region] * (region > 0)
        for factor in AREA_FACTORS[: 1 if units is None else None]:
            called = size >= max(1, factor * least)
            by_unit = [] if units is None else [_f1(units_with(called), units_with(true))]
            merits[threshold, factor] = float(np.mean([_f1(called, true), *by_unit]))
    return merits


def _f1(called: np.ndarray, true: np.ndarray) -> float:
    return 2 * (called & true).sum() / max(1, called.sum() + true.sum())
