"""Rectangles of whole pixels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """Columns from left up to right, and rows from top up to bottom."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def square(cls, left: int, top: int, size: int) -> "Box":
        return cls(int(left), int(top), int(left) + size, int(top) + size)

    @classmethod
    def around(cls, points: np.ndarray) -> "Box":
        """The smallest box that holds the points, forgiving rounding noise."""
        low, high = np.floor(points.min(0) + 1e-4), np.ceil(points.max(0) - 1e-4)
        return cls(int(low[0]), int(low[1]), int(high[0]), int(high[1]))

    @property
    def width(self) -> int:
        return max(0, self.right - self.left)

    @property
    def height(self) -> int:
        return max(0, self.bottom - self.top)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def area(self) -> int:
        return self.height * self.width

    @property
    def corners(self) -> np.ndarray:
        """Clockwise from the top left."""
        return np.array(self, float)[[[0, 1], [2, 1], [2, 3], [0, 3]]]

    @property
    def window(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The box as rasterio takes it."""
        return (self.top, self.bottom), (self.left, self.right)

    def __and__(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def __or__(self, other: "Box") -> "Box":
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def grow(self, margin: int) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def shift(self, right: int, down: int) -> "Box":
        return Box(self.left + right, self.top + down, self.right + right, self.bottom + down)

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """Where this box lies in an array that covers `outer`."""
        top, left = self.top - outer.top, self.left - outer.left
        return slice(top, top + self.height), slice(left, left + self.width)

    def cells(self, size: int) -> Iterator["Box"]:
        """The whole cells that the box touches, row by row, on a lattice that starts at 0, 0."""
        if self.area:
            for top in range(self.top // size * size, self.bottom, size):
                for left in range(self.left // size * size, self.right, size):
                    yield Box.square(left, top, size)

    def split(self, size: int) -> Iterator["Box"]:
        return (cell & self for cell in self.cells(size))


def touching(bounds: np.ndarray, box: Box) -> np.ndarray:
    """Indices of the rows (left, top, right, bottom) that share area with the box."""
    left, top, right, bottom = bounds.T
    return np.flatnonzero(
        (left < box.right) & (right > box.left) & (top < box.bottom) & (bottom > box.top)
    )
