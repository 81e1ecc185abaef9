"""Buildings as objects. A region that holds several cores is several buildings."""

from collections.abc import Callable

import cv2
import numpy as np

from geodamage.geo.box import Box
from geodamage.geo.shapes import Shapes
from geodamage.geo.trace import Regions, trace_block

# A core scores at least this all round, for so many metres: an edge or a narrow neck ends it.
CORE_SCORE, CORE_MARGIN = 80, 0.5
MARGIN_PIXELS = (1, 12)
# Of the least area of a building.
CORE_SHARE = 0.7
# Splitting takes 12 bytes a pixel. No block of houses is this large.
MOST_PIXELS = 40_000_000


def as_buildings(
    regions: Regions, scores_in: Callable[[Box], np.ndarray], least: float, resolution: float
) -> Regions:
    """Split where houses touch, and with no gap or building of under `least` pixels."""
    regions = regions.without_gaps(least)
    margin = int(np.clip(round(CORE_MARGIN / resolution), *MARGIN_PIXELS))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * margin + 1,) * 2)
    shapes, whole, pieces = Shapes.of(regions.polygons()), np.ones(len(regions), bool), []
    for row in np.flatnonzero(regions.pixels >= 2 * least):
        box = Box.around(shapes.bounds[row].reshape(2, 2))
        if box.area > MOST_PIXELS:
            continue
        inside, scores = shapes.mask(box, np.array([row])), scores_in(box)
        sure = cv2.erode((inside & (scores >= CORE_SCORE)).view(np.uint8), disc)
        _, core, stats, _ = cv2.connectedComponentsWithStats(sure)
        is_core = stats[:, cv2.CC_STAT_AREA] >= CORE_SHARE * least
        is_core[0] = False
        if is_core.sum() > 1:
            whole[row] = False
            pieces += _pieces(
                box, _shared_out(inside, is_core[np.asarray(core, np.int32)], least), scores
            )
    found = Regions.joined([regions[whole], *pieces])
    return found[found.pixels >= least]


def _shared_out(inside: np.ndarray, cores: np.ndarray, least: float) -> np.ndarray:
    """Numbers each pixel by its nearest core, of those that make a building large enough."""

    def nearest(seeds: np.ndarray) -> np.ndarray:
        return cv2.distanceTransformWithLabels((~seeds).view(np.uint8), cv2.DIST_L2, 3)[1] * inside

    number = nearest(cores)
    sizes = np.bincount(number[inside])
    is_large = sizes >= min(least, sizes.max())
    return number if is_large[1:].all() else nearest(cores & is_large[number])


def _pieces(box: Box, number: np.ndarray, scores: np.ndarray) -> list[Regions]:
    number, scores, around = np.pad(number, 2), np.pad(scores, 2), box.grow(2)
    # One pass finds every piece's extent, lest a large block cost its area for each house.
    rows, columns = np.nonzero(
        np.diff(number, axis=1, prepend=0) | np.diff(number, axis=1, append=0)
    )
    owner, points, found = number[rows, columns], np.column_stack([columns, rows]), []
    for each in np.setdiff1d(owner, [0]):
        ends = points[owner == each]
        own = Box(*ends.min(0).tolist(), *(ends.max(0) + 1).tolist()).grow(2)
        area, place = own.within(Box(0, 0, 0, 0)), own.shift(around.left, around.top)
        found.append(trace_block(place, number[area] == each, scores[None, *area])[0])
    return found
