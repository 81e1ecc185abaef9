"""Which image counts where several saw the same ground."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from geodamage.geo.layer import valid_parts
from geodamage.geo.overlay import SLIVER, shared_areas, subdivided, subtract, without_overlaps
from geodamage.store.damage import Coverage
from geodamage.store.detections import Detections


def by_precedence(coverages: Sequence[Coverage]) -> list[Coverage]:
    """The newest first; else the finest; else by name."""
    ordered = sorted(coverages, key=lambda each: (round(each.grid.resolution, 4), each.image))
    # An image with no date keeps its place by resolution, and the others fill theirs by date.
    dated = iter(sorted((c for c in ordered if c.date), key=lambda c: c.date or "", reverse=True))
    return [next(dated) if each.date else each for each in ordered]


@dataclass(frozen=True)
class Ground:
    """Pieces that do not overlap, each with the image that counts there."""

    pieces: np.ndarray
    images: np.ndarray

    @classmethod
    def of(cls, coverages: Sequence[Coverage], crs: str) -> "Ground":
        ordered = by_precedence(coverages)
        parts = [subdivided(valid_parts(shapely.get_parts(c.outline(crs)))[0])[0] for c in ordered]
        rank = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        pieces = np.concatenate(parts)
        pieces, which = valid_parts(without_overlaps(pieces, rank) if len(parts) > 1 else pieces)
        return cls(pieces, np.array([each.image for each in ordered], object)[rank[which]])

    def less(self, hidden: np.ndarray) -> "Ground":
        if not len(hidden):
            return self
        pieces, which = valid_parts(_less(self.pieces, hidden))
        return Ground(pieces, self.images[which])

    def counted(self, geometries: np.ndarray, images: np.ndarray) -> np.ndarray:
        """What is left of each polygon off the ground where another image counts."""
        if len(set(self.images) | set(images) - {""}) == 1:
            return geometries
        shared = shared_areas(geometries, self.pieces)
        own = images[shared.first]
        theirs = shared.where((own != "") & (own != self.images[shared.second]))
        lost = np.bincount(theirs.first, theirs.area, len(geometries))
        gone = lost > shapely.area(geometries) - SLIVER
        left = subtract(geometries, self.pieces, np.array(theirs.where(~gone[theirs.first])[:2]))
        left[gone] = shapely.Polygon()
        return left


def _less(polygons: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    pairs = shapely.STRtree(polygons).query(hidden, "intersects")[::-1]
    return subtract(polygons, hidden, pairs)


def grounds_by_class(
    coverages: Sequence[Coverage], classes: Sequence[str], crs: str
) -> list[tuple[list[str], Ground]]:
    """Classes that the same images looked for share one ground."""
    groups: dict[tuple[int, ...], list[str]] = {}
    for name in classes:
        key = tuple(i for i, each in enumerate(coverages) if name in each.classes)
        groups.setdefault(key, []).append(name)
    groups = groups or {tuple(range(len(coverages))): []}
    return [(names, Ground.of([coverages[i] for i in key], crs)) for key, names in groups.items()]


def counted_once(
    found: Detections, grounds: Sequence[tuple[list[str], Ground]], ignored: np.ndarray
) -> Detections:
    """The detections of these classes, cut to the ground where their own image counts."""
    geometries = np.full(len(found), shapely.Polygon(), object)
    for names, ground in grounds:
        rows = np.isin(found.classes, names)
        geometries[rows] = ground.counted(found.geometries[rows], found.images[rows])
    geometries = _less(geometries, ignored) if len(ignored) else geometries
    return replace(found, geometries=geometries)[shapely.area(geometries) > SLIVER]
