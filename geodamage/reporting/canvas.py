"""The one grid that the report's map is drawn on, and where each image lies in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np
import shapely

from geodamage.geo.box import Box
from geodamage.geo.grid import Grid
from geodamage.store.damage import Coverage

# The finest image sets the resolution, unless the map would then have this many times the pixels
# of the images themselves.
MAX_GROWTH = 1.6
GAP = 64


@dataclass(frozen=True)
class Canvas:
    grid: Grid
    # Images with no georeference would all lie on one spot, so they are set side by side.
    shifts: dict[str, tuple[int, int]]

    @classmethod
    def over(cls, coverages: Sequence[Coverage], crs: str, resolution: float | None) -> "Canvas":
        grids = [each.grid for each in coverages]
        finest = min(grids, key=lambda grid: grid.resolution)
        ground = sum(grid.box.area * grid.resolution**2 for grid in grids)
        mean = math.sqrt(ground / sum(grid.box.area for grid in grids) / MAX_GROWTH)
        lattice = finest.resampled(max(finest.resolution, resolution or mean), crs)
        boxes = [place_of(grid, lattice) for grid in grids]
        shifts = _side_by_side(boxes) if lattice.in_pixels else [(0, 0)] * len(boxes)
        whole = reduce(or_, (box.shift(*by) for box, by in zip(boxes, shifts, strict=True)))
        return cls(
            lattice.crop(whole), dict(zip((c.image for c in coverages), shifts, strict=True))
        )

    def grid_for(self, image: str) -> Grid:
        """The canvas, in the coordinates of one image."""
        right, down = self.shifts.get(image, (0, 0))
        return self.grid.crop(self.grid.box.shift(-right, -down))

    def place(self, geometries: np.ndarray, crs: str, images: np.ndarray | str = "") -> np.ndarray:
        placed = self.grid.polygons_to_pixels(geometries, crs)
        if not self.grid.in_pixels:
            return placed
        names = np.broadcast_to(np.asarray(images, object), len(placed))
        shifts = np.array([self.shifts.get(name, (0, 0)) for name in names]).reshape(-1, 2)
        points, owner = shapely.get_coordinates(placed, return_index=True)
        return shapely.set_coordinates(placed, points + shifts[owner])


def place_of(grid: Grid, lattice: Grid) -> Box:
    return grid.box_in(lattice) or Box.around(lattice.to_pixels(grid.outline(lattice.crs)))


def _side_by_side(boxes: Sequence[Box]) -> list[tuple[int, int]]:
    width, height = (GAP + max(box.shape[axis] for box in boxes) for axis in (1, 0))
    columns = math.ceil(math.sqrt(len(boxes)))
    return [(index % columns * width, index // columns * height) for index in range(len(boxes))]
