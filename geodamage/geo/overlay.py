"""Set operations on many polygons at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import shapely

from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.layer import single_polygons

CHUNK = 4096
SIMPLE_VERTICES = 400
# In square metres. Less is the rounding along a shared wall.
SLIVER = 1e-6


class Shared(NamedTuple):
    """Pairs of polygons, one from each of two sets, and the area that they share."""

    first: np.ndarray
    second: np.ndarray
    area: np.ndarray

    def where(self, keep: np.ndarray) -> "Shared":
        return Shared(*(column[keep] for column in self))


def in_threads(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """GEOS lets go of the interpreter while it works."""
    parts = [slice(start, start + CHUNK) for start in range(0, len(arrays[0]) or 1, CHUNK)]
    results = Workers(thread_count()).map(lambda at: function(*(a[at] for a in arrays)), parts)
    return np.concatenate(list(results))


def shared_areas(first: np.ndarray, second: np.ndarray) -> Shared:
    """Quickest when the polygons of `second` are the larger."""
    count = len(second)
    (first, first_owner), (second, second_owner) = subdivided(first), subdivided(second)
    tree = shapely.STRtree(first)
    inside, near = tree.query(second, "contains_properly")[::-1], tree.query(second)[::-1]
    keys = [pairs[0] * len(second) + pairs[1] for pairs in (near, inside)]
    cut, area = ~np.isin(*keys), shapely.area(first[near[0]])
    area[cut] = in_threads(_shared_area, first[near[0, cut]], second[near[1, cut]])
    pairs, pair = np.unique(
        first_owner[near[0]] * count + second_owner[near[1]], return_inverse=True
    )
    shared = Shared(
        pairs // max(1, count), pairs % max(1, count), np.bincount(pair, area, len(pairs))
    )
    return shared.where(shared.area > SLIVER)


def _shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return shapely.area(shapely.intersection(first, second))


def subtract(polygons: np.ndarray, others: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Each polygon less the others that `pairs`, two rows of indices, lists for it."""
    own, other = pairs[:, np.argsort(pairs[0], kind="stable")]
    cut, first, counts = np.unique(own, return_index=True, return_counts=True)
    cutters, polygons = others[other[first]], polygons.copy()
    for at in np.flatnonzero(counts > 1):
        cutters[at] = shapely.union_all(others[other[first[at] : first[at] + counts[at]]])
    polygons[cut] = in_threads(shapely.difference, polygons[cut], cutters)
    return polygons


def without_overlaps(polygons: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Ground that several polygons share stays with the one of lowest rank, else the first."""
    return _cut(polygons, _yielding(polygons, _places(rank)))


def own_areas(polygons: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """The areas of `without_overlaps`, in half the time: most polygons need not be cut."""
    pieces, owner = subdivided(polygons)
    loser, winner = pairs = _yielding(pieces, _places(rank)[owner])
    winners = _cut(pieces, pairs[:, np.isin(loser, winner)])[winner]
    lost = in_threads(_shared_area, pieces[loser], winners)
    return (shapely.area(polygons) - np.bincount(owner[loser], lost, len(polygons))).clip(0)


def _places(rank: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(rank, kind="stable"))


def _yielding(polygons: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Two rows of indices: polygons, and those that may take ground from them."""
    pairs = shapely.STRtree(polygons).query(polygons)
    return pairs[:, place[pairs[0]] > place[pairs[1]]]


def _cut(polygons: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return subtract(polygons, polygons, pairs[:, in_threads(_overlap, *polygons[pairs])])


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return shapely.relate_pattern(first, second, "2********")


def subdivided(polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same ground in pieces with few vertices, which are quick to cut; and their polygons."""
    owner, done = np.arange(len(polygons)), []
    while True:
        low, high = np.hsplit(shapely.bounds(polygons).reshape(-1, 4), 2)
        size = high - low
        large = (shapely.get_num_coordinates(polygons) > SIMPLE_VERTICES) & (size.max(1) > 1)
        done.append((polygons[~large], owner[~large]))
        if not large.any():
            pieces, owners = zip(*done, strict=True)
            return np.concatenate(pieces), np.concatenate(owners)
        half = size / 2 * (np.arange(2) == size.argmax(1)[:, None])
        boxes = np.vstack([np.hstack(c)[large] for c in ((low, high - half), (low + half, high))])
        halves = shapely.intersection(np.tile(polygons[large], 2), shapely.box(*boxes.T))
        polygons, which = single_polygons(halves)
        owner = np.tile(owner[large], 2)[which]
