"""A georeferenced picture that is painted in UTM metres, whatever its own CRS and pixel size."""

from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from pyproj import Transformer
from rasterio.transform import Affine
from shapely import Polygon, affinity
from shapely.geometry.base import BaseGeometry

UTM = "EPSG:32620"
Colour = tuple[float, float, float]
Rng = np.random.Generator


@dataclass(frozen=True)
class Cells:
    """The pixels whose centres lie in a shape: their array index and UTM position."""

    index: tuple[np.ndarray, np.ndarray]
    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Frame:
    """Local axes of an object: an origin in UTM and a rotation in radians."""

    x: float
    y: float
    angle: float

    def place(self, shape: BaseGeometry) -> BaseGeometry:
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        return affinity.affine_transform(shape, [cos, -sin, sin, cos, self.x, self.y])

    def local(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        dx, dy = cells.x - self.x, cells.y - self.y
        return dx * cos + dy * sin, dy * cos - dx * sin


class Canvas:
    """A square RGB picture with its top left corner at (west, north) in UTM."""

    def __init__(self, west: float, north: float, size: int, pixel: float, crs: str) -> None:
        self.size, self.pixel, self.crs, self.side = size, pixel, crs, size * pixel
        self.west, self.south = west, north - self.side
        self._project = Transformer.from_crs(UTM, crs, always_xy=True).transform
        left, top = self._project(west, north)
        right, bottom = self._project(west + self.side, self.south)
        step = (pixel, pixel) if crs == UTM else ((right - left) / size, (top - bottom) / size)
        self.transform = Affine(step[0], 0, left, 0, -step[1], top)
        centres = np.arange(size) + 0.5
        grid = np.meshgrid(left + centres * step[0], top - centres * step[1])
        self.x, self.y = self._project(*grid, direction="INVERSE")
        self.rgb = np.zeros((size, size, 3), np.float32)

    def extent(self) -> Polygon:
        corners = [(0, 0), (0, -1), (-1, -1), (-1, 0)]
        return Polygon([(self.x[corner], self.y[corner]) for corner in corners])

    def cells(self, shape: BaseGeometry) -> Cells:
        """Select by cell centre, so that paint and rasterised labels agree exactly."""
        top = bottom = left = right = 0
        if not shape.is_empty:
            xs, ys = self._project(*shapely.get_coordinates(shape.envelope).T)
            cols = (xs - self.transform.c) / self.transform.a
            rows = (ys - self.transform.f) / self.transform.e
            limits = [rows.min() - 1, rows.max() + 2, cols.min() - 1, cols.max() + 2]
            top, bottom, left, right = np.clip(limits, 0, self.size).astype(int)
        x, y = self.x[top:bottom, left:right], self.y[top:bottom, left:right]
        inside = shapely.contains_xy(shape, x, y)
        rows, cols = np.nonzero(inside)
        return Cells((rows + top, cols + left), x[inside], y[inside])

    def paint(self, cells: Cells, colour: Colour | np.ndarray, light: np.ndarray | float) -> None:
        self.rgb[cells.index] = np.asarray(colour) * np.asarray(light)[..., None]

    def blend(self, colour: Colour | np.ndarray, weight: np.ndarray) -> None:
        self.rgb += (np.float32(colour) - self.rgb) * np.clip(weight, 0, 1)[..., None]

    def soft_mask(self, shape: BaseGeometry, blur: float) -> np.ndarray:
        mask = np.zeros((self.size, self.size), np.float32)
        mask[self.cells(shape).index] = 1
        return cv2.GaussianBlur(mask, (0, 0), blur / self.pixel)

    def noise(self, rng: Rng, *wavelengths: float) -> np.ndarray:
        """Smooth noise of about unit variance; each later wavelength (m) counts for less."""
        total = np.zeros((self.size, self.size), np.float32)
        for octave, wavelength in enumerate(wavelengths):
            count = int(self.side / wavelength) + 2
            coarse = rng.standard_normal((count, count), np.float32)
            total += cv2.resize(coarse, total.shape, interpolation=cv2.INTER_CUBIC) * 0.6**octave
        return total / total.std()


def rectangle(length: float, width: float) -> Polygon:
    return shapely.box(-length / 2, -width / 2, length / 2, width / 2)


def blob(rng: Rng, x: float, y: float, radius: float, corners: int, rough: float) -> Polygon:
    """An irregular outline; its corners go round in order, so it never crosses itself."""
    angles = (np.arange(corners) + rng.uniform(0, 0.7, corners)) * 2 * np.pi / corners
    radii = radius * rng.uniform(1 - rough, 1 + rough, corners)
    return Polygon(np.column_stack([x + radii * np.cos(angles), y + radii * np.sin(angles)]))


def random_point(rng: Rng, area: Polygon) -> tuple[float, float]:
    while True:
        x, y = rng.uniform(area.bounds[:2], area.bounds[2:])
        if shapely.contains_xy(area, x, y):
            return x, y
