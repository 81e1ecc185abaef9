"""Each class's threshold and least area, chosen for the list of buildings and not for pixels alone.

One false speck marks a whole building as damaged, yet costs next to nothing in pixel F1.
"""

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
    units = _stacked([_units(each, card) for each in labels], 0)
    for index, name in enumerate(card.classes):
        truth = _stacked(labels[:, index], UNKNOWN)
        if name not in areas or not (truth == PRESENT).any():
            continue
        scores, least = _stacked(percents[:, index], 0), areas[name] / card.resolution**2
        # Every building holds some building, so that class goes by its pixels.
        own, factors = (None, (1,)) if index == card.outline else (units, AREA_FACTORS)
        merits = {
            (threshold, factor): merit
            for threshold in THRESHOLDS
            for factor, merit in _merits(scores >= threshold, truth, own, least, factors).items()
        }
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
    mask: np.ndarray,
    truth: np.ndarray,
    units: np.ndarray | None,
    least: float,
    factors: Sequence[int],
) -> dict[int, float]:
    """For each multiple of the least area, the mean of the F1 by pixel and the F1 by unit."""
    _, region, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    is_true, judged = truth == PRESENT, mask & (truth != UNKNOWN)
    size, hit = stats[region[judged], cv2.CC_STAT_AREA], is_true[judged]
    merits = {k: [_f1(hit[size >= k * least], is_true.sum())] for k in factors}
    if units is not None:
        unit = cv2.connectedComponents(units.view(np.uint8), connectivity=4)[1]
        truly = np.setdiff1d(unit[is_true], [0])
        for k, scores in merits.items():
            called = np.setdiff1d(unit[judged][size >= k * least], [0])
            scores.append(_f1(np.isin(called, truly), len(truly)))
    return {k: float(np.mean(scores)) for k, scores in merits.items()}


def _f1(right: np.ndarray, true: int) -> float:
    return 2 * right.sum() / max(1, len(right) + true)
