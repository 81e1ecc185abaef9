"""Validation ground, which training never sees, in any image that covers it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from geodamage.errors import require
from geodamage.geo.box import Box
from geodamage.geo.polygons import Polygons
from geodamage.geo.runs import cells_touched
from geodamage.store.dataset import UNKNOWN, LabelledScene

MIN_CELLS = 12
MIN_CELL_SIZE = 16
# Another image's pixels straddle the edge of a cell.
MARGIN_PIXELS = 2


Cells = dict[tuple[int, int, int], set[str]]


class Cell(NamedTuple):
    scene: LabelledScene
    box: Box


def ground_cells(scenes: Sequence[LabelledScene], size: int) -> Cells:
    """Squares that cover the tiles, by scene number, left and top, with the classes in each."""
    cells: Cells = {}
    for number, scene in enumerate(scenes):
        tiles = np.minimum(scene.tiles, np.tile(scene.scene.grid.box[2:], 2))
        cells |= {(number, *corner): set() for corner in _corners_of_cells(tiles, size)}
        for name in set(scene.object_classes):
            for corner in _corners_of_cells(
                scene.shapes.bounds[scene.object_classes == name], size
            ):
                cells.get((number, *corner), set()).add(name)
    return cells


def enough_cells(scenes: Sequence[LabelledScene], size: int, count: int) -> tuple[int, Cells]:
    """Their size is halved until there are so many."""
    while len(cells := ground_cells(scenes, size)) < count and size >= 2 * MIN_CELL_SIZE:
        size //= 2
    return size, cells


def _corners_of_cells(bounds: np.ndarray, size: int) -> list[tuple[int, int]]:
    """Of the cells that any of some rectangles touches."""
    _, column, row = cells_touched(
        np.floor(bounds[:, :2] / size).clip(0), np.ceil(bounds[:, 2:] / size)
    )
    keys = np.unique((column << 32) + row)
    return [(size * (key >> 32), size * (key & 0xFFFFFFFF)) for key in keys.tolist()]


def choose_cells(
    scenes: Sequence[LabelledScene],
    classes: Sequence[str],
    size: int,
    share: float,
    most_pixels: int,
    seed: int,
) -> list[Cell]:
    """A share of the ground, and the same share of each dataset's ground that holds each class."""
    size, cells = enough_cells(scenes, size, MIN_CELLS if share < 1 else 1)
    share = min(share, most_pixels / size**2 / len(cells))
    counts = {name: sum(name in held for held in cells.values()) for name in classes}
    rarest_first, places = sorted(classes, key=counts.__getitem__), list(cells)
    strata: dict[tuple, list[Cell]] = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(places)):
        number, left, top = place = places[index]
        rarest = next((name for name in rarest_first if name in cells[place]), None)
        strata[scenes[number].dataset, rarest].append(
            Cell(scenes[number], Box.square(left, top, size))
        )
    chosen: list[Cell] = []
    for members in strata.values():
        # A class's only cell stays in training.
        count = max(round(share * len(members)), len(members) > 1)
        labelled = (cell for cell in members if _is_labelled(cell, classes))
        chosen += [cell for _, cell in zip(range(count), labelled, strict=False)]
    require(chosen, "There is too little labelled ground to validate on. Tile more imagery.")
    return chosen


def _is_labelled(cell: Cell, classes: Sequence[str]) -> bool:
    return bool((cell.scene.read(cell.box, classes)[2] != UNKNOWN).any())


def hold_out(scenes: Sequence[LabelledScene], cells: Sequence[Cell]) -> list[LabelledScene]:
    """The scenes with the cells' ground blanked."""
    on = ground_under(cells)
    return [scene.without(on(scene)) for scene in scenes]


def ground_under(cells: Sequence[Cell]) -> Callable[[LabelledScene], np.ndarray]:
    """Gives the cells as polygons in the pixels of any scene that shows the same ground."""
    rings = defaultdict(list)
    for scene, box in cells:
        grid = scene.scene.grid
        rings[_space(scene)].append(grid.to_world((box & grid.box).grow(MARGIN_PIXELS).corners))
    ground = {key: Polygons.plain(shapely.polygons(each), key[0]) for key, each in rings.items()}

    def on(scene: LabelledScene) -> np.ndarray:
        near = (part for key, part in ground.items() if key[1] == _space(scene)[1])
        placed = (part.on(scene.scene.grid).geometries for part in near)
        return np.concatenate([np.empty(0, object), *placed])

    return on


def _space(scene: LabelledScene) -> tuple[str, str]:
    """Images with no georeference all have the same coordinates, and yet share no ground."""
    grid = scene.scene.grid
    return grid.crs, scene.record.source if grid.in_pixels else ""
