"""Sets of pixels as runs along rows, so that their cost follows outline and not area."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from geodamage.geo.box import Box


def expand(first: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every value of the ranges that start at `first`, and the range that each belongs to."""
    which = np.repeat(np.arange(len(count)), count)
    return np.arange(len(which)) + (first - (np.cumsum(count) - count))[which], which


def run_sums(planes: Iterable[np.ndarray], first: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A row for each run of pixels, with its sum in each plane."""
    planes, filled = list(planes), lengths > 0
    sums = np.zeros((len(first), len(planes)))
    if planes and filled.any():
        inside, offsets = expand(first, lengths)[0], (np.cumsum(lengths) - lengths)[filled]
        for column, plane in enumerate(planes):
            sums[filled, column] = np.add.reduceat(plane.ravel()[inside], offsets, dtype=np.int64)
    return sums


def cells_touched(first: np.ndarray, past: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each cell in ranges of columns and rows: the range's index, the column and the row."""
    first = first.astype(int)
    columns, rows = (past.astype(int) - first).clip(0).T
    place, which = expand(np.zeros_like(rows), rows * columns)
    row, column = np.divmod(place, columns[which])
    return which, first[which, 0] + column, first[which, 1] + row


@dataclass(frozen=True)
class Runs:
    """Sorted, disjoint ranges of the pixels of a box, numbered row by row.

    `owner` says which polygon each run came from.
    """

    box: Box
    start: np.ndarray
    stop: np.ndarray
    owner: np.ndarray

    @classmethod
    def from_mask(cls, box: Box, mask: np.ndarray) -> "Runs":
        flat = mask.ravel()
        inner = np.flatnonzero(flat[1:] != flat[:-1]) + 1
        changes = np.concatenate(
            [np.flatnonzero(flat[:1]), inner, np.flatnonzero(flat[-1:]) + flat.size]
        )
        return cls(box, changes[::2], changes[1::2], np.zeros(len(changes) // 2, int))

    @property
    def lengths(self) -> np.ndarray:
        return self.stop - self.start

    @property
    def area(self) -> int:
        return int(self.lengths.sum())

    def __and__(self, other: "Runs") -> "Runs":
        """The shared pixels, which keep the owners of the left side."""
        first = np.searchsorted(other.stop, self.start, "right")
        theirs, mine = expand(first, np.searchsorted(other.start, self.stop) - first)
        start = np.maximum(self.start[mine], other.start[theirs])
        return Runs(
            self.box, start, np.minimum(self.stop[mine], other.stop[theirs]), self.owner[mine]
        )

    def __invert__(self) -> "Runs":
        start, stop = np.append(0, self.stop), np.append(self.start, self.box.area)
        keep = start < stop
        return Runs(self.box, start[keep], stop[keep], np.zeros(keep.sum(), int))

    def __sub__(self, other: "Runs") -> "Runs":
        return self & ~other

    def mask(self) -> np.ndarray:
        changes = np.column_stack([self.start, self.stop]).ravel()
        lengths = np.diff(changes, prepend=0, append=self.box.area)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(self.box.shape)
