"""Giving each damage polygon to the roofs that it lies on."""

import numpy as np
import shapely

from geodamage.geo.overlay import SLIVER, Shared, in_threads, shared_areas

# Rounded, so that an exact half is the same in any CRS.
HALF, DIGITS = 0.5, 4


def allocate(damage: np.ndarray, roofs: np.ndarray, offset: float) -> Shared:
    """Pairs of a polygon and a roof under it. `area` is the share that the roof gets, maybe 0.

    Footprints may be `offset` metres off. So a polygon that is at least half on roofs is given out
    whole: to the roof with most of it, unless it reaches further than that onto another.
    """
    shared, areas = shared_areas(damage, roofs), shapely.area(damage)
    polygon, roof, area = shared
    on_roofs = np.bincount(polygon, area, len(damage))[polygon]
    is_on = (on_roofs / areas[polygon]).round(DIGITS) >= HALF
    # A field of debris may be mostly off the footprints, and still cover one.
    covers = (area / shapely.area(roofs)[roof]).round(DIGITS) >= HALF
    main = np.full(len(damage), -1)
    largely = (area / areas[polygon]).round(DIGITS) > HALF
    main[polygon[largely]] = roof[largely]
    spills = np.flatnonzero((main[polygon] >= 0) & (main[polygon] != roof) & ~covers)
    counts = is_on | covers
    counts[spills] = in_threads(
        lambda at, own, other: _reach(damage[at], roofs[own], roofs[other], offset),
        polygon[spills], main[polygon[spills]], roof[spills],
    )  # fmt: skip
    whole = np.where(
        is_on, np.bincount(polygon, area * counts, len(damage))[polygon], areas[polygon]
    )
    return Shared(polygon, roof, counts * area / whole.clip(SLIVER))


def _reach(damage: np.ndarray, main: np.ndarray, other: np.ndarray, offset: float) -> np.ndarray:
    """Whether the damage on another roof is too far from its main one to be a misplaced part."""
    points, owner = shapely.get_coordinates(shapely.intersection(damage, other), return_index=True)
    far = shapely.distance(shapely.points(points), main[owner]).round(DIGITS) > offset
    return np.bincount(owner, far, len(damage)) > 0


def near_pairs(damage: np.ndarray, roofs: np.ndarray, distance: float) -> np.ndarray:
    """Two rows of indices: polygons, and the roofs within the distance of them."""
    low, high = np.hsplit(shapely.bounds(damage).reshape(-1, 4), 2)
    boxes = shapely.box(*np.hstack([low - distance, high + distance]).T)
    pairs = shapely.STRtree(roofs).query(boxes)
    return pairs[:, in_threads(shapely.distance, damage[pairs[0]], roofs[pairs[1]]) <= distance]
