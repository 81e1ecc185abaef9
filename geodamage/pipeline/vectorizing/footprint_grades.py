"""One grade for each of the user's footprints, from the scores inside it."""

import numpy as np
import shapely

from geodamage.geo.blocks import Workers
from geodamage.geo.box import Box, touching
from geodamage.geo.groups import grouped
from geodamage.geo.layer import valid_parts
from geodamage.geo.overlay import shared_areas, subdivided, subtract
from geodamage.geo.polygons import Polygons
from geodamage.geo.runs import run_sums
from geodamage.geo.shapes import Shapes
from geodamage.geo.trace import BLOCK, Regions
from geodamage.store.prediction import Prediction, masks

# A footprint is graded if the model finds a building on this share of it. A building that has
# this share under graded footprints is one of them.
MATCH = 0.25


class FootprintGrades:
    def __init__(self, footprints: Polygons, file: Prediction, mask: int) -> None:
        self.outlines = footprints.on(file.raster.grid).geometries
        self.shapes, self.file, self.mask = Shapes.of(self.outlines), file, mask
        self.found: list[Regions] = []  # the buildings as the model outlines them

    def graded(self, ground: np.ndarray, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
        """Outlines, and their mean score for each grade. A building with no footprint stays."""
        found = [regions for regions in self.found if len(regions.pixels)]
        if not found:
            return np.empty(0, object), np.empty((0, 1))
        own = np.concatenate([regions.polygons() for regions in found])
        own_means = np.vstack([regions.totals / regions.pixels[:, None] for regions in found])
        sums = np.zeros((len(self.outlines), 2 + own_means.shape[1]))
        for rows, part in filter(
            None, workers.map(self._sums, self.file.raster.grid.box.split(BLOCK))
        ):
            sums[rows] += part
        seen, building, totals = sums[:, 0], sums[:, 1], sums[:, 2:]
        rows = np.flatnonzero((building > 0) & (building >= MATCH * seen))
        outlines, which = valid_parts(_within(self.outlines[rows], ground))
        unmapped, kept = _unmapped(own, outlines)
        means = (totals[rows] / building[rows, None])[which]
        return np.concatenate([outlines, unmapped]), np.vstack([means, own_means[kept]])

    def _sums(self, box: Box) -> tuple[np.ndarray, np.ndarray] | None:
        """Footprints, with their pixels seen, those on a building, and each grade's sum there."""
        near = touching(self.shapes.bounds, box)
        if not len(near) or (read := self.file.read(box)) is None:
            return None
        building, scores = masks(self.file.bands, read[0])[self.mask]
        runs = self.shapes.runs(box, near)
        sums = run_sums([read[1], building, *(scores * building)], runs.start, runs.lengths)
        return near, grouped(np.searchsorted(near, runs.owner), sums, len(near))


def _within(outlines: np.ndarray, ground: np.ndarray) -> np.ndarray:
    pieces, outlines = subdivided(ground)[0], outlines.copy()
    shared = shared_areas(outlines, pieces)
    seen = np.bincount(shared.first, shared.area, len(outlines))
    for row in np.flatnonzero(seen < shapely.area(outlines) * (1 - 1e-9)):
        outlines[row] &= shapely.union_all(pieces[shared.second[shared.first == row]])
    return outlines


def _unmapped(own: np.ndarray, footprints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What is left of the buildings that match no footprint, and which each part is of."""
    shared = shared_areas(own, footprints)
    is_new = np.bincount(shared.first, shared.area, len(own)) < MATCH * shapely.area(own)
    left = subtract(own, footprints, np.array(shared.where(is_new[shared.first])[:2]))
    parts, which = valid_parts(left[is_new])
    return parts, np.flatnonzero(is_new)[which]
