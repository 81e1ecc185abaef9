"""The regions in one block of a mask, and the corners of their outlines."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from geodamage.geo.box import Box
from geodamage.geo.groups import connected_groups, grouped
from geodamage.geo.runs import Runs, run_sums

CORNER = np.dtype(
    [
        ("x", "i4"),
        ("y", "i4"),
        ("region", "i4"),
        ("right", "?"),  # its level edge runs to the right
        ("down", "?"),  # its upright edge runs down
        ("above", "?"),  # its level edge lies above the region
    ]
)


class Labelling:
    """A block's 4-connected regions, found from its runs: far fewer than its pixels."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask, self.stride = mask, mask.shape[1] + 1
        # A blank column keeps the runs of one row apart from those of the next.
        changes = np.empty((len(mask), self.stride), bool)
        changes[:, 0], changes[:, -1] = mask[:, 0], mask[:, -1]
        np.not_equal(mask[:, 1:], mask[:, :-1], out=changes[:, 1:-1])
        start, stop = np.flatnonzero(changes).reshape(-1, 2).T.copy()
        self.runs = runs = Runs(
            Box(0, 0, self.stride, len(mask)), start, stop, np.arange(len(start))
        )
        lower = replace(self.runs, start=runs.start + self.stride, stop=runs.stop + self.stride)
        pairs = np.column_stack([(self.runs & lower).owner, (lower & self.runs).owner])
        root = connected_groups(len(runs.start), pairs)
        self.region = (np.cumsum(root == self.runs.owner) - 1)[root]

    def at(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The regions of pixels that are in one."""
        return self.region[np.searchsorted(self.runs.start, y * self.stride + x, "right") - 1]

    def sums(self, planes: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each region's pixels, and its sum in each plane, within what the block owns."""
        row, column = np.divmod(self.runs.start, self.stride)
        lengths = (self.runs.lengths - (column == 0)) * (row > 0)
        first = row * (self.stride - 1) + column.clip(1)
        pixels = np.bincount(self.region, lengths)
        return pixels, grouped(self.region, run_sums(planes, first, lengths), len(pixels))

    def seams(self) -> np.ndarray:
        """x, y and region of the first pixel of each run along the four sides."""
        found = []
        for side in (0, len(self.mask) - 1):
            x = np.flatnonzero(np.diff(self.mask[side], prepend=False))[::2]
            found.append(np.column_stack([x, np.full_like(x, side)]))
        for side in (0, self.stride - 2):
            y = np.flatnonzero(np.diff(self.mask[:, side], prepend=False))[::2]
            found.append(np.column_stack([np.full_like(y, side), y]))
        x, y = np.vstack(found).T
        return np.column_stack([x, y, self.at(y, x)])

    def corners(self) -> np.ndarray:
        """Each lies at an end of a run, at the top or the bottom of its row."""
        ends = np.concatenate([self.runs.start, self.runs.stop])
        points = np.sort(np.concatenate([ends, ends + self.stride]))
        y, x = np.divmod(points[np.diff(points, prepend=-1) > 0], self.stride)
        owned = (x > 0) & (x < self.stride - 1) & (y > 0) & (y < len(self.mask))
        y, x = y[owned], x[owned]
        flat, width = self.mask.ravel(), self.stride - 1
        above_left = (y - 1) * width + x - 1
        around = {(d, r): flat.take(above_left + (d * width + r)) for d in (0, 1) for r in (0, 1)}
        found = []
        for (down, right), own in around.items():
            beside, over = around[down, 1 - right], around[1 - down, right]
            concave = ~own & beside & over & around[1 - down, 1 - right]
            at = np.flatnonzero((own & ~beside & ~over) | concave)
            corners = np.empty(len(at), CORNER)
            corners["x"], corners["y"] = x[at], y[at]
            corners["region"] = self.at(y[at] + down - 1, x[at] + (concave[at] ^ right) - 1)
            corners["right"], corners["down"], corners["above"] = right, down, own[at] == down
            found.append(corners)
        return np.concatenate(found)
