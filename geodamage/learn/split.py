"""Validation ground, which training never sees, in any image that covers it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from geodamage.errors import require
from geodamage.geo.box import Box, touching
from geodamage.geo.polygons import Polygons
from geodamage.store.dataset import UNKNOWN, LabelledScene

MIN_CELLS = 12
MIN_CELL_SIZE = 16
# Another image's pixels straddle the edge of a cell.
MARGIN_PIXELS = 2


class Cell(NamedTuple):
    scene: LabelledScene
    box: Box


def ground_cells(scenes: Sequence[LabelledScene], size: int) -> list[Cell]:
    """Squares that do not overlap and together cover the tiles."""
    cells = []
    for scene in scenes:
        tiles = (Box(*tile) & scene.scene.grid.box for tile in scene.tiles.tolist())
        cells += [
            Cell(scene, box) for box in sorted({c for tile in tiles for c in tile.cells(size)})
        ]
    return cells


def choose_cells(
    scenes: Sequence[LabelledScene],
    classes: Sequence[str],
    size: int,
    share: float,
    most_pixels: int,
    seed: int,
) -> list[Cell]:
    """A share of the ground, and the same share of the ground that holds each class."""
    cells = ground_cells(scenes, size)
    while share < 1 and len(cells) < MIN_CELLS and size >= 2 * MIN_CELL_SIZE:
        cells = ground_cells(scenes, size := size // 2)
    share = min(share, most_pixels / size**2 / len(cells))
    kinds = [_classes_in(cell) & set(classes) for cell in cells]
    counts = {name: sum(name in kind for kind in kinds) for name in classes}
    strata: dict[str | None, list[Cell]] = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(cells)):
        strata[min(sorted(kinds[index]), key=counts.__getitem__, default=None)].append(cells[index])
    chosen: list[Cell] = []
    for members in strata.values():
        # A class's only cell stays in training.
        count = max(round(share * len(members)), len(members) > 1)
        labelled = (cell for cell in members if _is_labelled(cell, classes))
        chosen += [cell for _, cell in zip(range(count), labelled, strict=False)]
    require(chosen, "There is too little labelled ground to validate on. Tile more imagery.")
    return chosen


def _classes_in(cell: Cell) -> set[str]:
    return set(cell.scene.object_classes[touching(cell.scene.shapes.bounds, cell.box)])


def _is_labelled(cell: Cell, classes: Sequence[str]) -> bool:
    return bool((cell.scene.read(cell.box, classes)[2] != UNKNOWN).any())


def hold_out(scenes: Sequence[LabelledScene], cells: Sequence[Cell]) -> list[LabelledScene]:
    """The scenes with the cells' ground blanked."""
    by_crs = defaultdict(list)
    for scene, box in cells:
        grid = scene.scene.grid
        by_crs[grid.crs].append(grid.to_world((box & grid.box).grow(MARGIN_PIXELS).corners))
    ground = [
        Polygons.plain(shapely.polygons(np.array(rings)), crs) for crs, rings in by_crs.items()
    ]
    return [
        scene.without(np.concatenate([part.on(scene.scene.grid).geometries for part in ground]))
        for scene in scenes
    ]
