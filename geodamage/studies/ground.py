"""Seeded splits of a dataset's ground, in which every part keeps the share of each class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geodamage.errors import require
from geodamage.geo.box import Box, touching
from geodamage.geo.shapes import Shapes
from geodamage.learn.split import Cell, enough_cells, ground_under
from geodamage.store.dataset import LabelledScene

MIN_CELLS = 20
# A cell with less of itself seen is left out.
SLIVER = 1 / 16
# Each next cell is the best of so many. Fewer balance less well, and more leave odd cells to last.
CHOICES = 12


@dataclass(frozen=True)
class Ground:
    """Cells, in an order in which any stretch holds its share of the area and of each class."""

    cells: list[Cell]
    content: np.ndarray  # a row for each cell: its pixels, and then those of each class

    @classmethod
    def of(cls, scenes: Sequence[LabelledScene], classes: Sequence[str], seed: int) -> "Ground":
        size, found = enough_cells(scenes, max(scene.record.size for scene in scenes), MIN_CELLS)
        cells = [Cell(scenes[number], Box.square(x, y, size)) for number, x, y in found]
        content = np.array([_content(cell, classes) for cell in cells])
        return cls(cells, content)[np.flatnonzero(content[:, 0] >= SLIVER * size**2)].shuffled(seed)

    def __getitem__(self, rows: Sequence[int] | np.ndarray) -> "Ground":
        return Ground([self.cells[row] for row in rows], self.content[rows])

    def shuffled(self, seed: int) -> "Ground":
        shares, rng = self.content / self.content.sum(0).clip(1), np.random.default_rng(seed)
        shares = shares[:, shares.any(0)]
        left, order, held = list(rng.permutation(len(shares))), [], np.zeros(shares.shape[1])
        while left:
            places = rng.choice(len(left), min(CHOICES, len(left)), replace=False)
            trials = held + shares[[left[place] for place in places]]
            best = abs(trials - trials[:, :1]).max(1).argmin()
            left[places[best]], left[-1] = left[-1], left[places[best]]
            order.append(left.pop())
            held = trials[best]
        return self[order]

    def clear_of(self, held: Sequence[Cell]) -> "Ground":
        """Less the cells that lie mostly on ground that another image holds out."""
        on, scenes = ground_under(held), {id(scene): scene for scene, _ in self.cells}
        taken = {key: Shapes.of(on(scene)) for key, scene in scenes.items()}
        lost = np.array([taken[id(scene)].runs(box).area for scene, box in self.cells])
        require(
            (free := 2 * lost < self.content[:, 0]).any(),
            f"Held-out ground covers all of {self.cells[0].scene.dataset}. Tile more imagery.",
        )
        return self[np.flatnonzero(free)]

    def first(self, share: float) -> "Ground":
        """About so much of the area. The least is one cell, with as many classes as any has."""
        start = int((self.content > 0).sum(1).argmax())
        led = self[[start, *range(start), *range(start + 1, len(self.cells))]]
        return led[range(max(1, led._count(share)))]

    def split(self, parts: Sequence[float], seed: int) -> tuple["Ground", "Ground", "Ground"]:
        """For training, validation and testing."""
        _, val, test = np.divide(parts, sum(parts))
        tested = max(1, self._count(test))
        held = max(tested + 1, self._count(test + val))
        require(
            held < len(self.cells),
            f"{self.cells[0].scene.dataset} has too little ground to split. Tile more imagery.",
        )
        training = self[range(held, len(self.cells))].shuffled(seed)
        return training, self[range(tested, held)], self[range(tested)]

    def _count(self, share: float) -> int:
        areas = np.append(0, self.content[:, 0].cumsum())
        return int(abs(areas - share * areas[-1]).argmin())


def _content(cell: Cell, classes: Sequence[str]) -> list[int]:
    labelled, box = cell
    valid, near = labelled.scene.valid(box), touching(labelled.shapes.bounds, box)
    masks = (labelled.shapes.mask(box, near[labelled.object_classes[near] == k]) for k in classes)
    return [int(np.count_nonzero(mask & valid)) for mask in (valid, *masks)]
