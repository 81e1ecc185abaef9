"""Finding how far an image lies from the earlier one of its pair, by matching their edges."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np

from geodamage.geo.box import Box
from geodamage.geo.resample import CELL
from geodamage.geo.scene import Scene

# A longer search is first made on coarser pixels.
SEARCH_PIXELS = 24
MATCHED_CELLS, TRIED_CELLS = 8, 128
MIN_SIDE = 48
# A match stands out from the other shifts by so many deviations. Unrelated scenes reach 4.5.
MIN_CLARITY = 5
# Rows of like houses match at several shifts. This share of a match is lost at the search's edge.
FAR_PENALTY = 0.2
GREYS = np.kron(np.eye(2), np.full(3, 1 / 3))


def measure_shift(pair: Scene, most: float) -> np.ndarray | None:
    """Pixels right and down that bring the image onto the earlier one; None if nothing matches."""
    reach = most / pair.grid.resolution
    factor = math.ceil(reach / SEARCH_PIXELS)
    # The whole search is made however little is asked, since the other shifts judge the best.
    if (likeness := _match(replace(pair, grid=pair.grid.coarser(factor)), SEARCH_PIXELS)) is None:
        return None
    rough, clarity = _peak(likeness, reach / factor)
    if clarity < MIN_CLARITY:
        return None
    closer = _match(pair.moved_by_pixels(factor * rough), factor + 2) if factor > 1 else None
    return factor * rough + (0 if closer is None else _peak(closer, 2 * factor)[0])


def _match(pair: Scene, reach: int) -> np.ndarray | None:
    """The correlation of the two images at every shift within reach."""
    finest = min(mosaic.grid.resolution for mosaic in pair.mosaics + pair.before.mosaics)
    if 2 * finest > pair.grid.resolution:  # nothing aliases, and it takes a fifth of the time
        pair = replace(pair, resampling="nearest")
    shared = pair.extent & pair.before.extent & pair.grid.box
    reach = min(reach, min(shared.shape) // 4)
    cells = [cell for cell in shared.split(CELL) if min(cell.shape) >= max(MIN_SIDE, 4 * reach)]
    tried = (cells[i] for i in np.random.default_rng(0).permutation(len(cells))[:TRIED_CELLS])
    matched = filter(None, (list(_likeness(pair, cell, reach)) for cell in tried))
    maps = [each for cell in islice(matched, MATCHED_CELLS) for each in cell]
    return np.mean(maps, 0) if maps else None


def _likeness(pair: Scene, cell: Box, reach: int) -> Iterator[np.ndarray]:
    """For each quarter of the cell that shows something: the correlation at every shift."""
    pixels, valid = pair.read(cell)
    if not valid.any():
        return
    inside = cv2.erode(valid.view(np.uint8), np.ones((9, 9), np.uint8))
    after, before = (_edges(grey, inside) for grey in cv2.split(cv2.transform(pixels, GREYS)))
    inner = cell.grow(-reach)
    across, down = inner.width // 2, inner.height // 2
    for column, row in np.ndindex(2, 2):
        part = Box(0, 0, across, down).shift(inner.left + column * across, inner.top + row * down)
        if (pattern := after[part.within(cell)]).any():
            around = before[part.grow(reach).within(cell)]
            yield cv2.matchTemplate(around, pattern, cv2.TM_CCOEFF_NORMED)


def _edges(grey: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Edges outlast a change of season, light and sensor. The mask's own are left out."""
    grey = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1)
    slope = cv2.magnitude(cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1)) * inside
    edges = slope / (cv2.blur(slope, (27, 27)) + 4)
    return (edges - cv2.mean(edges, inside)[0]) * inside


def _peak(likeness: np.ndarray, most: float) -> tuple[np.ndarray, float]:
    """The best shift up to so long, and the robust deviations by which it stands out."""
    reach = len(likeness) // 2
    shifts = np.mgrid[-reach : reach + 1, -reach : reach + 1][::-1].reshape(2, -1).T
    length, above = np.hypot(*shifts.T), likeness.ravel() - np.median(likeness)
    highest_near = cv2.dilate(likeness, np.ones((3, 3), np.uint8))
    is_peak = (likeness == highest_near).ravel() & (length <= most)
    best = (above * is_peak * (1 - FAR_PENALTY * length / reach)).argmax()
    return shifts[best], is_peak[best] * above[best] / max(1.48 * np.median(abs(above)), 1e-6)
