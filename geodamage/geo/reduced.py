"""A scene at a whole fraction of its size, each pixel the mean of a square of its own."""

from functools import lru_cache

import cv2
import numpy as np

from geodamage.geo.box import Box
from geodamage.geo.mosaic import Pixels, paint
from geodamage.geo.scene import Scene

CELL = 128
# Shared by all scenes: 256 MB, or 448 MB of pairs.
KEPT_CELLS = 4096


class ReducedScene:
    def __init__(self, scene: Scene, factor: int) -> None:
        self.full, self.factor = scene, factor
        self.grid = scene.grid.coarser(factor)
        self.held: Pixels | None = None

    @property
    def whole_bytes(self) -> int:
        return self.grid.box.area * (self.full.channels + 1)

    def hold(self) -> None:
        """Decode it all now, and read from memory after."""
        self.held = self._blank(self.grid.box)
        for cell in self.grid.box.cells(4 * CELL):
            paint(self.held, self.grid.box, self._reduce(cell), cell)

    def read(self, box: Box) -> Pixels:
        pixels, inside = self._blank(box), box & self.grid.box
        if self.held is not None:
            for own, whole in zip(pixels, self.held, strict=True):
                own[inside.within(box)] = whole[inside.within(self.grid.box)]
            return pixels
        for cell in inside.cells(CELL):
            paint(pixels, box, _kept(self, cell), cell)
        return pixels

    def _blank(self, box: Box) -> Pixels:
        return np.zeros((*box.shape, self.full.channels), np.uint8), np.zeros(box.shape, bool)

    def valid(self, box: Box) -> np.ndarray:
        return self.read(box)[1]

    def _reduce(self, cell: Box) -> Pixels:
        rgb, valid = self.full.read(Box(*(self.factor * side for side in cell)))
        rgb, seen = (
            cv2.resize(each, cell.shape, interpolation=cv2.INTER_AREA)
            for each in (rgb, valid.view(np.uint8) * np.uint8(255))
        )
        return rgb, seen == 255


_kept = lru_cache(KEPT_CELLS)(ReducedScene._reduce)
