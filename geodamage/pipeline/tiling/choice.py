"""Which tiles of a scene go into a dataset."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
import shapely

from geodamage.geo.box import Box
from geodamage.geo.overlay import subdivided
from geodamage.geo.resample import CELL
from geodamage.geo.runs import cells_touched
from geodamage.geo.scene import Scene
from geodamage.store.dataset import share_in_tiles

# Even an image with no damage teaches what intact roofs look like.
MIN_BACKGROUND_TILES = 4
PROBE_STEP = 32


@dataclass(frozen=True)
class TileRule:
    size: int
    stride: int
    min_overlap: float
    background: float
    paper: bool
    seed: int
    reviewed: bool = False  # only its objects are labelled, and no ground around them


@dataclass(frozen=True)
class TileLattice:
    """Tiles are numbered row by row."""

    lefts: np.ndarray
    tops: np.ndarray
    size: int

    @classmethod
    def over(cls, extent: Box, rule: TileRule) -> "TileLattice":
        def starts(length: int) -> np.ndarray:
            whole = np.arange(0, length - rule.size + 1, rule.stride)
            # A last tile flush with the edge keeps the objects there.
            return whole if rule.paper else np.union1d(whole, [max(0, length - rule.size)])

        return cls(starts(extent.width), starts(extent.height), rule.size)

    def __len__(self) -> int:
        return len(self.lefts) * len(self.tops)

    def boxes(self, numbers: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(numbers, max(1, len(self.lefts)))
        corners = np.column_stack([self.lefts[columns], self.tops[rows]])
        return np.hstack([corners, corners + self.size])

    def pairs(self, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each of some rectangles, with each tile that it touches."""
        first, past = [], []
        for axis, starts in enumerate((self.lefts, self.tops)):
            first.append(np.searchsorted(starts + self.size, bounds[:, axis], "right"))
            past.append(np.searchsorted(starts, bounds[:, 2 + axis]))
        which, column, row = cells_touched(np.column_stack(first), np.column_stack(past))
        return which, row * len(self.lefts) + column


def choose_tiles(
    scene: Scene, objects: np.ndarray, rule: TileRule
) -> tuple[np.ndarray, np.ndarray]:
    """Boxes of the tiles that hold an object, and of the background tiles added to them."""
    lattice = TileLattice.over(scene.grid.box, rule)
    touched, holds = np.zeros((2, len(lattice)), bool)
    for some in np.array_split(objects, len(objects) // 1000 + 1):
        tiles, share = _shares(some, lattice)
        touched[tiles[share > 0]] = True
        holds[tiles[(share > 0) & (share >= rule.min_overlap)]] = True
    chosen = lattice.boxes(np.flatnonzero(holds))
    if rule.paper:
        chosen = chosen[np.array([_is_inside(scene, Box(*box)) for box in chosen.tolist()], bool)]
    count = len(lattice)
    if rule.background < 1:
        count = math.ceil(len(chosen) * rule.background / (1 - rule.background))
    count = max(count, MIN_BACKGROUND_TILES) if rule.background else 0
    shuffled = np.random.default_rng(rule.seed).permutation(np.flatnonzero(~touched))
    background = np.fromiter(islice(_with_imagery(scene, lattice, shuffled, rule), count), int)
    return chosen, lattice.boxes(np.sort(background))


def _shares(objects: np.ndarray, lattice: TileLattice) -> tuple[np.ndarray, np.ndarray]:
    """Tiles, each with the share of an object in it. In pieces, lest each cut every vertex."""
    pieces, owner = subdivided(objects)
    which, tiles = lattice.pairs(shapely.bounds(pieces).reshape(-1, 4))
    weight = shapely.area(pieces) / shapely.area(objects)[owner]
    share = share_in_tiles(pieces[which], lattice.boxes(tiles)) * weight[which]
    _, first, pair = np.unique(owner[which] * len(lattice) + tiles, True, True)
    return tiles[first], np.bincount(pair, share).round(6)


def _is_inside(scene: Scene, tile: Box) -> bool:
    return scene.boundary is None or scene.boundary.runs(tile).area == tile.area


def _with_imagery(
    scene: Scene, lattice: TileLattice, numbers: np.ndarray, rule: TileRule
) -> Iterator[int]:
    """Those of the tiles that have imagery at their centre."""

    @cache
    def validity(cell: Box) -> np.ndarray:
        return scene.valid(cell)[::PROBE_STEP, ::PROBE_STEP].copy()

    for number in numbers:
        tile = Box(*lattice.boxes(np.array([number]))[0].tolist())
        left, top, right, bottom = tile & scene.grid.box
        x, y = (left + right) // 2, (top + bottom) // 2
        probes = validity(next(Box.square(x, y, 1).cells(CELL)))
        has_imagery = probes[y % CELL // PROBE_STEP, x % CELL // PROBE_STEP]
        if has_imagery and (not rule.paper or _is_inside(scene, tile)):
            yield number
