"""A raster's place on the ground, with the pixel arithmetic and no I/O."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely
from affine import Affine

from geodamage.geo.box import Box
from geodamage.geo.crs import (
    is_pixels,
    metres_per_unit,
    metric_crs,
    reproject_points,
    same_crs,
    to_degrees,
)

ALIGNMENT_TOLERANCE = 0.01  # pixels


def known(area: float | None, digits: int) -> float | None:
    """An area rounded for output; None where there was no georeference to give one."""
    return None if area is None or math.isnan(area) else round(float(area), digits)


def apply_affine(transform: Affine, points: np.ndarray) -> np.ndarray:
    a, b, c, d, e, f = transform[:6]
    x, y = points.T
    return np.column_stack([a * x + b * y + c, d * x + e * y + f])


@dataclass(frozen=True)
class Grid:
    crs: str
    transform: Affine
    width: int
    height: int

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @property
    def centre(self) -> tuple[float, float]:
        x, y = self.to_world(np.array([[self.width / 2, self.height / 2]]))[0]
        return float(x), float(y)

    @property
    def site(self) -> np.ndarray:
        """Its centre's longitude and latitude."""
        return to_degrees(np.array([self.centre]), self.crs)[0]

    @cached_property
    def _ground_steps(self) -> Affine:
        return Affine.scale(*metres_per_unit(self.crs, *self.centre)) @ self.transform

    @property
    def in_pixels(self) -> bool:
        """Whether it has no georeference, so that its lengths are the source's pixels."""
        return is_pixels(self.crs)

    @property
    def units(self) -> str:
        return "px" if self.in_pixels else "m"

    @property
    def pixel_area(self) -> float:
        """In square metres on the ground; NaN with no georeference."""
        return math.nan if self.in_pixels else abs(self._ground_steps.determinant)

    @property
    def resolution(self) -> float:
        """In its `units`."""
        return math.sqrt(abs(self._ground_steps.determinant))

    @property
    def pixel_size(self) -> tuple[float, float]:
        """The length of a step along a row, and down a column."""
        a, b, _, d, e, _ = self._ground_steps[:6]
        return math.hypot(a, d), math.hypot(b, e)

    def to_world(self, pixels: np.ndarray, crs: str | None = None) -> np.ndarray:
        return reproject_points(apply_affine(self.transform, pixels), self.crs, crs or self.crs)

    def to_pixels(self, points: np.ndarray, crs: str | None = None) -> np.ndarray:
        points = reproject_points(points, crs or self.crs, self.crs)
        # Taking off the origin first keeps the precision that large coordinates would cost.
        a, b, c, d, e, f = self.transform[:6]
        return apply_affine(~Affine(a, b, 0, d, e, 0), points - (c, f))

    def pixels_in(self, other: "Grid", pixels: np.ndarray) -> np.ndarray:
        return other.to_pixels(self.to_world(pixels), self.crs)

    def polygons_to_pixels(self, polygons: np.ndarray, crs: str) -> np.ndarray:
        return shapely.transform(polygons, lambda points: self.to_pixels(points, crs))

    def polygons_to_world(self, polygons: np.ndarray, crs: str | None = None) -> np.ndarray:
        return shapely.transform(polygons, lambda pixels: self.to_world(pixels, crs))

    def outline(self, crs: str | None = None) -> np.ndarray:
        """Points along the edge, enough to follow its curve in another CRS."""
        edge = shapely.segmentize(shapely.box(*self.box), max(self.width, self.height) / 16)
        return self.to_world(shapely.get_coordinates(edge), crs)

    def crop(self, box: Box) -> "Grid":
        moved = self.transform @ Affine.translation(box.left, box.top)
        return replace(self, transform=moved, width=box.width, height=box.height)

    def coarser(self, factor: int) -> "Grid":
        """From the same corner, each pixel a square of so many a side."""
        width, height = -(-self.width // factor), -(-self.height // factor)
        return Grid(self.crs, self.transform @ Affine.scale(factor), width, height)

    def box_in(self, other: "Grid") -> Box | None:
        """Where this grid lies in another, if their pixels coincide."""
        if not same_crs(self.crs, other.crs):
            return None
        corners = self.pixels_in(other, self.box.corners)
        box = self.box.shift(round(corners[0, 0]), round(corners[0, 1]))
        return box if abs(corners - box.corners).max() < ALIGNMENT_TOLERANCE else None

    def resampled(self, resolution: float, crs: str | None = None) -> "Grid":
        """A north-up grid over the same ground: this one if it fits, else one snapped to
        multiples of the resolution."""
        crs = crs or metric_crs(self.crs, *self.centre)
        outline = self.outline(crs)
        across, down = (resolution / unit for unit in metres_per_unit(crs, *outline.mean(0)))
        x, y = self.transform.c, self.transform.f
        in_place = Grid(crs, Affine(across, 0, x, 0, -down, y), self.width, self.height)
        if self.box_in(in_place) == self.box:
            return self
        lattice = Grid(crs, Affine.scale(across, -down), 0, 0)
        return lattice.crop(Box.around(lattice.to_pixels(outline)))
