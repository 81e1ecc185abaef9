"""Each class's threshold, least area and least confidence, chosen for the list of buildings.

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
# The mean scores that a region of damage may be asked for, and what that may cost.
CONFIDENCES, COST = range(70, 86, 5), 0.01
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
    areas = {name: areas[name] for name in card.classes if name in areas}
    if earlier and earlier.units == card.units:
        areas |= {k: area for k, area in earlier.min_areas.items() if k in card.classes}
    if card.exclusive or not earlier:
        return replace(card, min_areas=areas)
    thresholds, confidences = (
        {name: value for name, value in each.items() if name in card.classes}
        for each in (earlier.thresholds, earlier.min_confidences)
    )
    return replace(card, min_areas=areas, thresholds=thresholds, min_confidences=confidences)


def tuned_cutoffs(card: Card, percents: np.ndarray, examples: Examples) -> Card:
    """`percents` are the model's scores for the examples."""
    labels, thresholds, areas = examples[1].numpy(), {}, dict(card.min_areas)
    confidences = {}
    for index, name in enumerate(card.classes):
        true = (labels[:, index] == PRESENT).any((1, 2))
        if name not in areas or not true.any():
            continue
        rows = np.flatnonzero(true | (percents[:, index].max((1, 2)) >= THRESHOLDS[0]))
        rows = rows[:: math.ceil(len(rows) * percents[0, 0].size / MOST_PIXELS)]
        # Every building holds some building, so that class goes by its pixels.
        units = None if index == card.outline else [_units(labels[row], card) for row in rows]
        sample = _Sample(
            _stacked(percents[rows, index], 0),
            _stacked(labels[rows, index], UNKNOWN),
            None if units is None else _stacked(units, 0),
        )
        least, factors = areas[name] / card.resolution**2, AREA_FACTORS if units else (1,)
        merits = {
            (threshold, factor): sample.merit(threshold, factor * least, 0)
            for threshold, factor in product(THRESHOLDS, factors)
        }
        good = [pair for pair, merit in merits.items() if merit >= max(merits.values()) - SLACK]
        threshold, factor = min(good, key=lambda pair: abs(pair[0] - THRESHOLD) + 5 * pair[1])
        thresholds[name], areas[name] = threshold, areas[name] * factor
        # Other places hold more lookalikes than validation does, so this is as strict as it allows.
        for confidence in (each for each in CONFIDENCES if units and each > threshold):
            if (
                sample.merit(threshold, factor * least, confidence)
                >= merits[threshold, factor] - COST
            ):
                confidences[name] = confidence
    tuned = {name: value for name, value in thresholds.items() if value != THRESHOLD}
    return replace(card, thresholds=tuned, min_areas=areas, min_confidences=confidences)


def _stacked(planes: Sequence[np.ndarray] | np.ndarray, between: int) -> np.ndarray:
    """One above the other, with a row that keeps their regions apart."""
    padded = np.pad(np.asarray(planes), ((0, 0), (0, 1), (0, 0)), constant_values=between)
    return padded.reshape(-1, padded.shape[2])


def _units(labels: np.ndarray, card: Card) -> np.ndarray:
    """Where the things are that a list would name. Touching ones are kept apart."""
    if card.outline is not None and (labels[card.outline] != UNKNOWN).any():
        planes = labels == PRESENT
        return planes[card.outline] & ~(planes[-1] & card.edges)
    return (np.indices(labels.shape[1:]) % SQUARE).min(0) > 0


class _Sample:
    """One class's scores and labels, kept only at the pixels that any cutoffs could get wrong."""

    def __init__(self, scores: np.ndarray, truth: np.ndarray, units: np.ndarray | None) -> None:
        self.scores, self.unit, self.threshold = scores, None, 0
        scored = (scores >= THRESHOLDS[0]) & (truth != UNKNOWN)
        self.judged = np.flatnonzero(scored | (truth == PRESENT))
        self.true = truth.take(self.judged) == PRESENT
        if units is not None:
            self.unit = self._regions(units)

    def _regions(self, mask: np.ndarray) -> np.ndarray:
        numbers = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1]
        return numbers.take(self.judged).astype(int)

    def merit(self, threshold: int, least: float, confidence: int) -> float:
        """The mean of the F1 by pixel and the F1 by unit."""
        if threshold != self.threshold:
            self.threshold, self.region = threshold, self._regions(self.scores >= threshold)
            self.sizes = np.bincount(self.region)
            self.totals = np.bincount(self.region, self.scores.take(self.judged))
        kept = (self.sizes >= least) & (self.totals >= confidence * self.sizes)
        called = kept[self.region] & (self.region > 0)
        if self.unit is None:
            return _f1(called, self.true)
        count = self.unit.max() + 1
        by_unit = (
            np.bincount(self.unit[each], None, count)[1:] > 0 for each in (called, self.true)
        )
        return (_f1(called, self.true) + _f1(*by_unit)) / 2


def _f1(called: np.ndarray, true: np.ndarray) -> float:
    return 2 * (called & true).sum() / max(1, called.sum() + true.sum())
