"""Pixel and object counts for one image, block by block."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from typing import NamedTuple

import numpy as np

from geodamage.geo.box import Box
from geodamage.geo.grid import Grid
from geodamage.geo.groups import connected_groups
from geodamage.geo.polygons import IGNORE, Polygons
from geodamage.geo.runs import Runs
from geodamage.geo.scene import Scene
from geodamage.geo.shapes import Shapes
from geodamage.pipeline.scoring.confusion import Confusion

BLOCK = 4096
COUNTED_PIXELS = 1 << 30
# An object is found, or a detection true, when the other side covers this much of it.
OBJECT_OVERLAP = 0.5


@dataclass(frozen=True)
class Counts:
    tp: int = 0
    fp: int = 0
    fn: int = 0
    found: int = 0
    missed: int = 0
    false: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def row(self, scored: int | None = None) -> dict[str, int | float | None]:
        tp, fp, fn = self.tp, self.fp, self.fn
        ratios = {
            "precision": (tp, tp + fp),
            "recall": (tp, tp + fn),
            "f1": (2 * tp, 2 * tp + fp + fn),
            "iou": (tp, tp + fp + fn),
        }
        return (
            {"tp": tp, "fp": fp, "fn": fn, "union": tp + fp + fn}
            | {name: part / whole if whole else None for name, (part, whole) in ratios.items()}
            | {"found": self.found, "missed": self.missed, "false": self.false}
            | {"accuracy": 1 - (fp + fn) / scored if scored else None}
        )


@dataclass(frozen=True)
class Subject:
    """One image to score. Polygons are in its pixels."""

    name: str
    grid: Grid
    classes: list[str]
    seen: Shapes | Scene
    boundary: Shapes | None
    reference: Callable[[Box], Polygons]  # those that may touch a box
    predicted: Callable[[Box], Polygons]

    @property
    def counts_ground(self) -> bool:
        """Only true negatives need all of the ground, which an image's mask is slow to tell."""
        return isinstance(self.seen, Shapes) or self.grid.box.area <= COUNTED_PIXELS

    def compare(self, box: Box) -> tuple[int, dict[str, tuple["Side", "Side"]]]:
        """The scored pixels of a box, and there each class's predicted and reference pixels."""
        predicted, reference = self.predicted(box), self.reference(box)
        sides = {
            name: (Side.of(predicted.of_class(name), box), Side.of(reference.of_class(name), box))
            for name in (self.classes if len(predicted) or len(reference) else [])
        }
        if not sides and not self.counts_ground:
            return 0, {}
        scored = self._seen(box, [side.runs for pair in sides.values() for side in pair])
        scored -= Shapes.of(reference.of_class(IGNORE).geometries).runs(box)
        if self.boundary is not None:
            scored &= self.boundary.runs(box)
        return scored.area, {k: (a.within(scored), b.within(scored)) for k, (a, b) in sides.items()}

    def _seen(self, box: Box, claimed: list[Runs]) -> Runs:
        if isinstance(self.seen, Shapes):
            return self.seen.runs(box)
        valid = np.full(box.shape, self.counts_ground)
        for runs in [] if self.counts_ground else claimed:
            valid |= runs.mask()
        for cell in box.split(512):
            if (part := valid[cell.within(box)]).any():
                part[:] = self.seen.valid(cell)
        return Runs.from_mask(box, valid)


@dataclass(frozen=True)
class Side:
    runs: Runs
    ids: np.ndarray
    overlaps: np.ndarray  # pairs of ids

    @classmethod
    def of(cls, polygons: Polygons, box: Box) -> "Side":
        runs, overlaps = Shapes.of(polygons.geometries).runs_and_overlaps(box)
        return cls(runs, polygons.ids, polygons.ids[overlaps])

    def within(self, ground: Runs) -> "Side":
        return Side(self.runs & ground, self.ids, self.overlaps)

    def areas(self, other: "Side") -> np.ndarray:
        """For each polygon: its id, its pixels, and those that the other side has too."""
        sums = [
            np.bincount(r.owner, r.lengths, len(self.ids))
            for r in (self.runs, self.runs & other.runs)
        ]
        return np.column_stack([self.ids, *(each.astype(np.int64) for each in sums)])


@dataclass
class Tally:
    """One side's polygons over many blocks. Polygons that overlap count as one object."""

    areas: list[np.ndarray] = field(default_factory=lambda: [np.empty((0, 3), np.int64)])
    overlaps: list[np.ndarray] = field(default_factory=lambda: [np.empty((0, 2), np.int64)])

    def add(self, side: Side, other: Side) -> None:
        self.areas.append(side.areas(other))
        self.overlaps.append(np.unique(side.overlaps, axis=0))

    def _objects(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each one's first polygon, its pixels, and those that the other side has too."""
        ids, pixels, shared = np.vstack(self.areas).T
        known, polygon = np.unique(ids, return_inverse=True)
        pairs = np.searchsorted(known, np.vstack(self.overlaps))
        group = connected_groups(len(known), pairs)[polygon]
        size, hits = (np.bincount(group, each, len(known)) for each in (pixels, shared))
        return known[size > 0], size[size > 0], hits[size > 0]

    def totals(self) -> tuple[int, int, int, int]:
        """Pixels shared and not shared, then objects matched and not matched."""
        _, size, hits = self._objects()
        matched = int((hits >= OBJECT_OVERLAP * size).sum())
        return int(hits.sum()), int((size - hits).sum()), matched, len(size) - matched

    def worst(self, count: int) -> list[tuple[float, int]]:
        """Of the objects not matched, those with the most wrong pixels: the pixels, and the id."""
        ids, size, hits = self._objects()
        wrong = np.column_stack([size - hits, np.arange(len(ids))])[hits < OBJECT_OVERLAP * size]
        return [(pixels, ids[int(at)]) for pixels, at in sorted(wrong.tolist())[::-1][:count]]


class Tallies(NamedTuple):
    sides: dict[str, tuple[Tally, Tally]]  # for each class, the predicted and the reference
    confusion: Confusion


def tally(subject: Subject, on_block: Callable[[int], object]) -> Tallies:
    sides, confusion, ground = (
        {name: (Tally(), Tally()) for name in subject.classes},
        Confusion(),
        0,
    )
    for block in subject.grid.box.split(BLOCK):
        scored, compared = subject.compare(block)
        for name, (predicted, reference) in compared.items():
            sides[name][0].add(predicted, reference)
            sides[name][1].add(reference, predicted)
        if compared:
            confusion.add(*({k: pair[i].runs for k, pair in compared.items()} for i in (0, 1)))
        ground += scored
        on_block(block.area)
    confusion.scored = ground if subject.counts_ground else None
    return Tallies(sides, confusion)


def counts_of(ours: Tally, theirs: Tally) -> Counts:
    (tp, fp, _, false), (_, fn, found, missed) = ours.totals(), theirs.totals()
    return Counts(tp, fp, fn, found, missed, false)
