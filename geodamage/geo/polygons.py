"""Clean polygons with their classes."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely

from geodamage.geo.box import Box, touching
from geodamage.geo.crs import crs_name, reproject_points, to_degrees
from geodamage.geo.grid import Grid

IGNORE = "ignore"
# Classes that grade a whole building, from the least damaged: xBD's levels, and a merged one.
LEVELS = ("no-damage", "minor-damage", "major-damage", "destroyed")
UNDAMAGED = ("no-damage", "standing")
GRADES = (*UNDAMAGED, *LEVELS[1:])
# The names that mean a building's outline, and what lies on a roof.
OUTLINES = ("building", "buildings", "roof")
HOLES, TARPS = ("hole", "holes"), ("tarp", "tarps")
ON_ROOFS = ("decking", *HOLES, *TARPS)


def are_grades(classes: Collection[str]) -> bool:
    return len(classes) > 1 and set(classes) <= set(GRADES)


def maps_buildings(classes: Collection[str]) -> bool:
    return are_grades(classes) or not set(OUTLINES).isdisjoint(classes)


def class_name(value: object) -> str:
    """One spelling for `Decking`, `decking ` and `DECKING`, and for 1 and 1.0."""
    if isinstance(value, float | np.floating):
        # Whole numbers come as floats from a field with nulls, and keep all their digits.
        return "" if np.isnan(value) else format(value, ".0f" if value.is_integer() else "g")
    text = "" if value is None else unicodedata.normalize("NFC", str(value))
    return " ".join(text.split()).casefold()


@dataclass(frozen=True)
class Polygons:
    """Valid, single, two-dimensional polygons."""

    origin: str  # the file and layer, for messages
    crs: str
    geometries: np.ndarray
    classes: np.ndarray
    ids: np.ndarray  # unique within the layer, and the same in any partial read

    @classmethod
    def plain(cls, geometries: np.ndarray, crs: str) -> "Polygons":
        return cls("", crs, geometries, np.full(len(geometries), None), np.arange(len(geometries)))

    def __len__(self) -> int:
        return len(self.geometries)

    def __getitem__(self, which: np.ndarray) -> "Polygons":
        return replace(
            self,
            geometries=self.geometries[which],
            classes=self.classes[which],
            ids=self.ids[which],
        )

    def __add__(self, other: "Polygons") -> "Polygons":
        """Both must be in the same coordinates."""
        geometries = np.concatenate([self.geometries, other.geometries])
        classes = np.concatenate([self.classes, other.classes])
        return replace(self, geometries=geometries, classes=classes, ids=np.arange(len(classes)))

    @cached_property
    def bounds(self) -> np.ndarray:
        return shapely.bounds(self.geometries).reshape(-1, 4)

    @property
    def names(self) -> list[str]:
        return sorted(set(self.classes))

    def of_class(self, name: str) -> "Polygons":
        return self[self.classes == name]

    def touching(self, box: Box) -> "Polygons":
        return self[touching(self.bounds, box)]

    def on(self, grid: Grid) -> "Polygons":
        """Those that may touch the grid, in its pixel coordinates."""
        low, high = search_bounds(grid, self.crs).reshape(2, 2)
        near = self[((self.bounds[:, :2] <= high) & (self.bounds[:, 2:] >= low)).all(1)]
        placed = replace(near, geometries=grid.polygons_to_pixels(near.geometries, self.crs))
        return placed.touching(grid.box)


def search_bounds(grid: Grid, crs: str) -> np.ndarray:
    """Bounds in a CRS that surely hold the grid."""
    outline = grid.outline(crs)
    margin = 0.01 * np.ptp(outline, axis=0)
    return np.append(outline.min(0) - margin, outline.max(0) + margin)


def extents_message(polygons: Polygons, image: str, grid: Grid) -> str:
    if not len(polygons):
        return f"{polygons.origin} holds no polygon for {image}."
    corners = polygons.bounds.reshape(-1, 2)
    outline = reproject_points(grid.outline(), grid.crs, polygons.crs)
    if not np.isfinite(outline).all():
        corners, outline = to_degrees(corners, polygons.crs), to_degrees(grid.outline(), grid.crs)
    return (
        f"{polygons.origin} ({crs_name(polygons.crs)}) misses {image}: the polygons span "
        f"{describe_extent(corners)} and the image {describe_extent(outline)}. "
        "Check that the files belong together and that both have the right CRS."
    )


def describe_extent(points: np.ndarray) -> str:
    return "[" + ", ".join(f"{value:.9g}" for value in (*points.min(0), *points.max(0))) + "]"
