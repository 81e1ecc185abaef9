"""Polygons from masks, block by block: one per 4-connected region, along pixel edges.

Only the corners of an outline are kept. Sorted along rows they pair up into level edges, and
sorted along columns into upright ones, which links them into rings with no walk over pixels.
A region that reaches a block's edge waits, as corners, until its other parts are known.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from geodamage.geo.blocks import Workers
from geodamage.geo.box import Box
from geodamage.geo.groups import connected_groups, grouped
from geodamage.geo.labelling import CORNER, Labelling
from geodamage.geo.runs import expand

BLOCK = 2048


@dataclass(frozen=True)
class Regions:
    """Outlines in pixel coordinates, with each region's pixel count and sum in each plane."""

    points: np.ndarray
    first_point: np.ndarray  # of each ring
    first_ring: np.ndarray  # of each region
    pixels: np.ndarray
    totals: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Regions"]) -> "Regions":
        parts = [each for each in parts if len(each)] or parts[:1]
        return cls(
            np.concatenate([each.points for each in parts]),
            _firsts(np.concatenate([np.diff(each.first_point) for each in parts])),
            _firsts(np.concatenate([np.diff(each.first_ring) for each in parts])),
            np.concatenate([each.pixels for each in parts]),
            np.concatenate([each.totals for each in parts]),
        )

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, keep: np.ndarray) -> "Regions":
        """`keep` has a truth value for each region."""
        if keep.all():
            return self
        rings = np.diff(self.first_ring)
        kept = self._with_rings(keep.repeat(rings), rings[keep])
        return replace(kept, pixels=self.pixels[keep], totals=self.totals[keep])

    def without_gaps(self, least: float) -> "Regions":
        """Gaps of under so many pixels are filled. The mean of each plane stays as it was."""
        if len(self.first_point) == len(self.first_ring):
            return self
        x, y = self.points.astype(np.int64).T
        # From a ring's last point there is no edge to the next ring.
        strips = np.append(x[:-1] * np.diff(y), 0)
        strips[self.first_point[1:] - 1] = 0
        areas = abs(np.add.reduceat(strips, self.first_point[:-1]))
        filled = areas < least
        filled[shells := self.first_ring[:-1]] = False
        pixels = self.pixels + np.add.reduceat(areas * filled, shells)
        kept = self._with_rings(~filled, np.add.reduceat(~filled, shells, dtype=int))
        return replace(kept, pixels=pixels, totals=self.totals * (pixels / self.pixels)[:, None])

    def _with_rings(self, keep: np.ndarray, rings: np.ndarray) -> "Regions":
        lengths = np.diff(self.first_point)[keep]
        points = self.points[expand(self.first_point[:-1][keep], lengths)[0]]
        return replace(self, points=points, first_point=_firsts(lengths), first_ring=_firsts(rings))

    def polygons(self, points: np.ndarray | None = None) -> np.ndarray:
        """As shapely polygons, optionally with the points moved to other coordinates."""
        if not len(self.pixels):
            return np.empty(0, object)
        points = self.points.astype(float) if points is None else points
        offsets = (self.first_point, self.first_ring)
        return shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets)


def _firsts(counts: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(counts))


@dataclass(frozen=True)
class Fragments:
    """The parts of regions that reach the edge of one block."""

    corners: np.ndarray
    pixels: np.ndarray
    totals: np.ndarray
    seams: np.ndarray  # x, y and region of pixels that a neighbouring block also sees


def trace_blocks(extent: Box, size: int = BLOCK) -> list[Box]:
    """Boxes to read: each takes in the row above and the column left of the pixels it owns."""
    with_far_edge = extent._replace(right=extent.right + 1, bottom=extent.bottom + 1)
    return [box._replace(left=box.left - 1, top=box.top - 1) for box in with_far_edge.split(size)]


def trace_block(
    box: Box, mask: np.ndarray, planes: np.ndarray | None = None
) -> tuple[Regions, Fragments]:
    """The regions wholly inside one of `trace_blocks`, and the fragments to `join` later."""
    if planes is None and mask.all():  # most blocks of a coverage: no outline, only seams
        x, y = np.array([box.left, box.right - 1, box.left]), [box.top, box.top, box.bottom - 1]
        seams, area = np.column_stack([x, y, x * 0]), np.array([mask[1:, 1:].size])
        return join([]), Fragments(np.empty(0, CORNER), area, np.empty((1, 0)), seams)
    labelling = Labelling(mask)
    pixels, totals = labelling.sums(() if planes is None else planes)
    corners, seams = labelling.corners(), labelling.seams()
    corners["x"] += box.left
    corners["y"] += box.top
    seams[:, :2] += box[:2]
    is_open = np.zeros(len(pixels), bool)
    is_open[seams[:, 2]] = True
    number = np.where(is_open, np.cumsum(is_open), np.cumsum(~is_open)) - 1
    waiting = is_open[corners["region"]]
    corners["region"], seams[:, 2] = number[corners["region"]], number[seams[:, 2]]
    whole = _link(corners[~waiting], pixels[~is_open], totals[~is_open])
    return whole, Fragments(corners[waiting], pixels[is_open], totals[is_open], seams)


def join(fragments: Iterable[Fragments]) -> Regions:
    corners, seams = [np.empty(0, CORNER)], [np.empty((0, 3), int)]
    pixels, totals, count = [np.empty(0)], [], 0
    for part in fragments:
        corners.append(part.corners.copy())
        corners[-1]["region"] += count
        seams.append(part.seams + np.array([0, 0, count]))
        pixels.append(part.pixels)
        totals.append(part.totals)
        count += len(part.pixels)
    roots, region = np.unique(
        connected_groups(count, _twins(np.vstack(seams))), return_inverse=True
    )
    joined = np.concatenate(corners)
    joined["region"] = region[joined["region"]]
    sums = grouped(region, np.vstack(totals or [np.empty((0, 0))]), len(roots))
    return _link(joined, np.bincount(region, np.concatenate(pixels), len(roots)), sums)


def trace_mask(extent: Box, mask_in: Callable[[Box], np.ndarray], workers: Workers) -> np.ndarray:
    """All the polygons of one mask, in pixels."""
    traced = workers.map(lambda box: trace_block(box, mask_in(box)), trace_blocks(extent))
    whole, fragments = zip(*traced, strict=True)
    return np.concatenate([each.polygons() for each in (*whole, join(fragments))])


def _twins(seams: np.ndarray) -> np.ndarray:
    """Pairs of fragments that hold the same pixel."""
    x, y, region = seams[np.lexsort(seams.T[:2])].T
    same = (x[1:] == x[:-1]) & (y[1:] == y[:-1])
    return np.column_stack([region[1:][same], region[:-1][same]])


def _link(corners: np.ndarray, pixels: np.ndarray, totals: np.ndarray) -> Regions:
    corners = corners[np.argsort(_sort_key(corners["y"], corners["x"], corners["right"]))]
    x, y, region, down = corners["x"], corners["y"], corners["region"], corners["down"]
    # Where a region touches itself diagonally, turn round the background instead: a ring that
    # touched itself would be invalid, while a hole may touch its shell.
    pinched = np.flatnonzero((x[1:] == x[:-1]) & (y[1:] == y[:-1]) & (region[1:] == region[:-1]))
    down[pinched] ^= True
    down[pinched + 1] ^= True

    index = np.arange(len(corners))
    by_column = np.argsort(_sort_key(x, y, down))
    upright = np.empty_like(index)
    upright[by_column] = by_column[index ^ 1]
    previous = np.where(corners["right"] == corners["above"], index ^ 1, upright)
    start, position = _rank_in_ring(previous)

    starts = np.flatnonzero(start == index)
    starts = starts[np.argsort(region[starts], kind="stable")]  # the topmost ring is the shell
    sizes = np.bincount(start, minlength=len(index))[starts]
    first_point = _firsts(sizes + 1)
    offset = np.empty_like(index)
    offset[starts] = first_point[:-1]
    points = np.empty((first_point[-1], 2), np.int32)
    points[offset[start] + position] = np.column_stack([x, y])
    points[first_point[1:] - 1] = points[first_point[:-1]]
    first_ring = np.searchsorted(region[starts], np.arange(len(pixels) + 1))
    return Regions(points, first_point, first_ring, pixels, totals)


def _sort_key(major: np.ndarray, minor: np.ndarray, last: np.ndarray) -> np.ndarray:
    return (major.astype(np.int64) << 32) + (minor.astype(np.int64) << 1) + last


def _rank_in_ring(previous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each corner's ring, named by its lowest corner, and its distance from that corner.

    Every round looks twice as far back, so the rounds grow with the log of the longest ring.
    """
    best = np.arange(len(previous), dtype=np.int64) << 32
    reach = 1
    while not np.array_equal(better := np.minimum(best, best[previous] + reach), best):
        best, previous, reach = better, previous[previous], reach * 2
    return best >> 32, best & 0xFFFFFFFF
