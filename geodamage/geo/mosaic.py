"""Files whose pixels coincide, read as one raster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_

import cv2
import numpy as np

from geodamage.geo.box import Box, touching
from geodamage.geo.grid import ALIGNMENT_TOLERANCE, Grid
from geodamage.geo.source import DOUBTFUL, EMPTY, VALID, Source

# A patch of nodata black this small, with imagery all round it, is a hole in a roof.
ENCLOSED_METRES = 10
ENCLOSED_MAX_PIXELS = 512

Pixels = tuple[np.ndarray, np.ndarray]


def blank(box: Box, colours: bool = True) -> Pixels:
    return np.zeros((*box.shape, 3 * colours), np.uint8), np.zeros(box.shape, bool)


def paint(canvas: Pixels, canvas_box: Box, patch: Pixels, patch_box: Box) -> None:
    """Copy the patch's valid pixels to where it overlaps the canvas."""
    shared = canvas_box & patch_box
    into, out_of = shared.within(canvas_box), shared.within(patch_box)
    rgb, valid = patch[0][out_of], patch[1][out_of]
    if valid.all():
        canvas[0][into], canvas[1][into] = rgb, True
    elif valid.any():
        if rgb.size:
            cv2.copyTo(rgb, valid.view(np.uint8), canvas[0][into])
        canvas[1][into] |= valid


def fill_gaps(rgb: np.ndarray, valid: np.ndarray, colour: Sequence[int]) -> None:
    if not valid.all():
        gaps = (~valid).view(np.uint8)
        if rgb.shape[2] > 3:  # OpenCV's colours have at most four channels
            rgb, gaps = rgb.reshape(len(rgb), -1, 3, copy=False), gaps.repeat(2, 1)
        cv2.subtract(rgb, rgb, rgb, gaps)
        cv2.add(rgb, np.array([*colour, 0], float), rgb, gaps)


@dataclass(frozen=True)
class Mosaic:
    grid: Grid
    sources: tuple[Source, ...]
    places: np.ndarray  # each source's box on the grid

    @cached_property
    def _enclosed_limit(self) -> int:
        return min(round(ENCLOSED_METRES / self.grid.resolution), ENCLOSED_MAX_PIXELS)

    def near(self, box: Box) -> "Mosaic":
        """Only the files that a read within the box may need."""
        chosen = touching(self.places, box.grow(ENCLOSED_MAX_PIXELS + 8))
        return Mosaic(self.grid, tuple(self.sources[i] for i in chosen), self.places[chosen])

    def read(self, box: Box, colours: bool = True) -> Pixels:
        """RGB and validity. The box may reach past the files."""
        rgb, state = self._compose(box, colours)
        valid = state == VALID
        if state.max() == DOUBTFUL and (valid.any() or max(box.shape) <= self._enclosed_limit):
            valid |= self._enclosed_patches(box)
        return rgb, valid

    def _compose(self, box: Box, colours: bool) -> Pixels:
        rgb, state = np.zeros((*box.shape, 3 * colours), np.uint8), np.zeros(box.shape, np.uint8)
        for index in touching(self.places, box):
            place = Box(*self.places[index].tolist())
            local = box.shift(-place.left, -place.top)
            wanted = (place & box).shift(-place.left, -place.top)
            for piece, (new_rgb, new_state) in self.sources[index].pieces(wanted, colours):
                into, out_of = (piece & local).within(local), (piece & local).within(piece)
                if state[into].any() and not (new_state[out_of] == VALID).all():
                    wins = (new_state[out_of] == VALID) | (state[into] == EMPTY)
                    rgb[into][wins], state[into][wins] = (
                        new_rgb[out_of][wins],
                        new_state[out_of][wins],
                    )
                else:
                    rgb[into], state[into] = new_rgb[out_of], new_state[out_of]
        return rgb, state

    def _enclosed_patches(self, box: Box) -> np.ndarray:
        around = box.grow(self._enclosed_limit + 1)
        state = self._compose(around, colours=False)[1]
        _, patch, stats, _ = cv2.connectedComponentsWithStats((state != VALID).view(np.uint8))
        enclosed = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1) <= self._enclosed_limit
        enclosed[patch[state == EMPTY]] = False
        return enclosed[patch[box.within(around)]]


def assemble(sources: Sequence[Source]) -> tuple[Mosaic, ...]:
    """Group the sources by pixel lattice, and give those of one depth one scale."""
    white = {source.dtype: source.white for source in sorted(sources, key=lambda s: s.white)}
    groups: list[tuple[Grid, list[Source], list[Box]]] = []
    inverses = np.empty((len(sources), 2, 3))
    for source in sources:
        grid = source.raster.grid
        # Where this file's origin falls in each group's pixels rules out nearly all of them.
        origins = inverses[: len(groups)] @ (grid.transform.c, grid.transform.f, 1)
        likely = np.flatnonzero((abs(origins - origins.round()) < ALIGNMENT_TOLERANCE).all(1))
        group = next((groups[i] for i in likely if grid.box_in(groups[i][0])), None)
        if group is None:
            inverses[len(groups)] = np.reshape((~grid.transform)[:6], (2, 3))
            groups.append(group := (grid, [], []))
        group[1].append(replace(source, white=white[source.dtype]))
        group[2].append(grid.box_in(group[0]) or grid.box)
    return tuple(_mosaic(*group) for group in groups)


def _mosaic(lattice: Grid, sources: list[Source], boxes: list[Box]) -> Mosaic:
    whole = reduce(or_, boxes)
    places = np.array([box.shift(-whole.left, -whole.top) for box in boxes])
    return Mosaic(lattice.crop(whole), tuple(sources), places)
