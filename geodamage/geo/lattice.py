"""Overlapping windows on one lattice for a whole scene, and the weights that blend them."""

from dataclasses import dataclass

import numpy as np

from geodamage.geo.box import Box


@dataclass(frozen=True)
class Lattice:
    extent: Box
    size: int
    padding: int

    @property
    def stride(self) -> int:
        return self.size - 2 * self.padding

    def windows(self, block: Box) -> list[Box]:
        """The windows whose top left corner lies in the block."""
        rows = self._starts(self.extent.height, block.top, block.bottom)
        columns = self._starts(self.extent.width, block.left, block.right)
        return [Box.square(left, top, self.size) for top in rows for left in columns]

    def spill(self, block: Box) -> int:
        """How far the windows of earlier blocks may reach into this one."""
        return self.size - 1 - min((block.left - 1) % self.stride, (block.top - 1) % self.stride)

    def weights(self, window: Box) -> tuple[np.ndarray, np.ndarray]:
        """For its rows and its columns. Their product sums to 1 over the windows of any pixel."""
        return self._share(self.extent.height, window.top), self._share(
            self.extent.width, window.left
        )

    def _starts(self, length: int, low: int, high: int) -> range:
        first = max(0, -(-low // self.stride) * self.stride)
        return range(first, min(high, max(1, length - 2 * self.padding)), self.stride)

    def _share(self, length: int, start: int) -> np.ndarray:
        centres = np.arange(self.size) + 0.5
        from_edge = np.minimum(centres, centres[::-1]) / max(2 * self.padding, 0.5)
        taper = np.sin(np.pi / 2 * from_edge.clip(max=1)) ** 2
        total = np.zeros(3 * self.size)
        for other in self._starts(length, start - self.size + 1, start + self.size):
            total[self.size + other - start :][: self.size] += taper
        return (taper / total[self.size : 2 * self.size]).astype(np.float32)
