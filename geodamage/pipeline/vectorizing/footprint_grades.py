"""One grade for each of the user's footprints, from the scores inside it."""

from functools import partial

import numpy as np
import shapely

from geodamage.geo.blocks import Workers
from geodamage.geo.box import Box, touching
from geodamage.geo.groups import grouped
from geodamage.geo.layer import PARTS_PER_FEATURE, valid_parts
from geodamage.geo.overlay import shared_areas, subdivided, subtract
from geodamage.geo.polygons import Polygons
from geodamage.geo.runs import run_sums
from geodamage.geo.shapes import Shapes
from geodamage.geo.trace import BLOCK
from geodamage.store.prediction import Prediction, masks

# A footprint is graded if the model finds a building on this share of it.
FOUND = 0.25
# What sticks out of a footprint is another building only if it is wider than this.
FRINGE_METRES = 4


class FootprintGrades:
    def __init__(self, footprints: Polygons, file: Prediction, bands: list[int]) -> None:
        placed = footprints.on(file.raster.grid)
        distinct = np.unique(shapely.to_wkb(shapely.normalize(placed.geometries)), True)[1]
        self.footprints, self.file, self.bands = placed[np.sort(distinct)], file, bands
        self.found: list[np.ndarray] = []  # the buildings as the model outlines them

    def graded(self, ground: np.ndarray, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
        """Outlines, and their mean score for each grade. A building with no footprint stays."""
        features, feature = np.unique(self.footprints.ids // PARTS_PER_FEATURE, return_inverse=True)
        parts = self._sums(self.footprints.geometries, workers)
        sums = grouped(feature, parts, len(features))[feature]
        rows = np.flatnonzero((sums[:, 1] > 0) & (sums[:, 1] >= FOUND * sums[:, 0]))
        mapped, which = valid_parts(_within(self.footprints.geometries[rows], ground))
        fringe = FRINGE_METRES / self.file.raster.grid.resolution
        unmapped = _beside(np.concatenate(self.found), mapped, fringe)
        sums = np.vstack([sums[rows[which]], self._sums(unmapped, workers)])
        return np.concatenate([mapped, unmapped]), sums[:, 2:] / sums[:, 1:2].clip(1)

    def _sums(self, outlines: np.ndarray, workers: Workers) -> np.ndarray:
        """For each: its pixels seen, those on a building, and each grade's sum over the latter."""
        sums, work = (
            np.zeros((len(outlines), 2 + len(self.bands))),
            partial(self._block_sums, Shapes.of(outlines)),
        )
        for rows, part in filter(None, workers.map(work, self.file.raster.grid.box.split(BLOCK))):
            sums[rows] += part
        return sums

    def _block_sums(self, shapes: Shapes, box: Box) -> tuple[np.ndarray, np.ndarray] | None:
        near = touching(shapes.bounds, box)
        if not len(near) or (read := self.file.read(box)) is None:
            return None
        ((building, scores),) = masks([self.file.bands[i] for i in self.bands], read[0][self.bands])
        runs = shapes.runs(box, near)
        sums = run_sums([read[1], building, *(scores * building)], runs.start, runs.lengths)
        return near, grouped(np.searchsorted(near, runs.owner), sums, len(near))


def _within(outlines: np.ndarray, ground: np.ndarray) -> np.ndarray:
    pieces, outlines = subdivided(ground)[0], outlines.copy()
    shared = shared_areas(outlines, pieces)
    seen = np.bincount(shared.first, shared.area, len(outlines))
    for row in np.flatnonzero(seen < shapely.area(outlines) * (1 - 1e-9)):
        outlines[row] &= shapely.union_all(pieces[shared.second[shared.first == row]])
    return outlines


def _beside(buildings: np.ndarray, footprints: np.ndarray, fringe: float) -> np.ndarray:
    """The buildings that touch no footprint, and the wide parts of those that do."""
    shared = shared_areas(buildings, footprints)
    parts, which = valid_parts(subtract(buildings, footprints, np.array(shared[:2])))
    keep = ~np.isin(which, shared.first)
    keep[~keep] = ~shapely.is_empty(shapely.buffer(parts[~keep], -fringe / 2, quad_segs=1))
    return parts[keep]
