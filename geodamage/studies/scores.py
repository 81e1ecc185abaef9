"""A test's scores, with intervals from resampling its scenes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from geodamage.pipeline.evaluate import TOTAL, Accuracy

MEAN = "mean"
RESAMPLES, INTERVAL = 1000, (2.5, 97.5)
RATIOS = ("precision", "recall", "accuracy")

Row = dict[str, Any]


def score_rows(accuracy: Accuracy, classes: Sequence[str], seed: int) -> list[Row]:
    """A row for each class, and last their mean. A class that the test lacks is left out of it."""
    found = {(row["class"], row["image"]): row for row in accuracy.rows}
    scenes = sorted({image for _, image in found} - {TOTAL})
    counts = np.array([[_counts(found[name, scene]) for name in classes] for scene in scenes])
    shown = np.array([found[name, TOTAL]["tp"] + found[name, TOTAL]["fn"] > 0 for name in classes])
    evenly = np.full(len(scenes), 1 / len(scenes))
    times = np.random.default_rng(seed).multinomial(len(scenes), evenly, RESAMPLES)
    # The first draw is the test as it is.
    right, wrong = np.einsum("ds,sck->kdc", np.vstack([np.ones(len(scenes)), times]), counts)
    f1 = np.ma.masked_where(~shown | (right + wrong == 0), 2 * right / (2 * right + wrong).clip(1))
    rows: list[Row] = [
        {"class": name} | _interval(draws, len(scenes)) | {k: found[name, TOTAL][k] for k in RATIOS}
        for name, draws in zip(classes, f1.T, strict=True)
    ]
    means = {key: _mean([row[key] for row in rows if row["f1"] is not None]) for key in RATIOS}
    return [*rows, {"class": MEAN} | _interval(f1.mean(1), len(scenes)) | means]


def _counts(row: Mapping[str, Any]) -> tuple[int, int]:
    return row["tp"], row["fp"] + row["fn"]


def _interval(draws: np.ma.MaskedArray, scenes: int) -> Row:
    if draws[0] is np.ma.masked:
        return {"f1": None, "f1_low": None, "f1_high": None, "scenes": scenes}
    low, high = (
        np.percentile(draws[1:].compressed(), INTERVAL).tolist() if scenes > 1 else [None] * 2
    )
    return {"f1": float(draws[0]), "f1_low": low, "f1_high": high, "scenes": scenes}


def _mean(values: Sequence[float | None]) -> float | None:
    """An undefined precision is that of a class that was never found."""
    return sum(value or 0 for value in values) / len(values) if values else None
