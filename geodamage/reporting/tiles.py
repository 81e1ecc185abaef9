"""The imagery as a pyramid of JPEG tiles, made in one pass over it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from geodamage.geo.blocks import Workers
from geodamage.geo.box import Box
from geodamage.geo.mosaic import blank, fill_gaps, paint
from geodamage.geo.scene import Scene
from geodamage.progress import progress_bar
from geodamage.reporting.canvas import Canvas, place_of

TILE = 512
QUALITY = 78
BACKGROUND = (228, 230, 233)  # the page's own, behind the map
BYTES_PER_PIXEL = 0.4

Place = tuple[int, int]  # a tile's column and row


def top_level(canvas: Canvas) -> int:
    """The level at which one tile holds it all. Level 0 has the canvas's own pixels."""
    return max(0, math.ceil(math.log2(max(canvas.grid.box.shape) / TILE)))


def scenes_by_tile(canvas: Canvas, scenes: Sequence[Scene]) -> Mapping[Place, list[Scene]]:
    found = defaultdict(list)
    for scene in scenes:
        grid = canvas.grid_for(scene.name)
        on_canvas = replace(scene, grid=grid)
        for cell in (place_of(scene.grid, grid) & grid.box).cells(TILE):
            found[cell.left // TILE, cell.top // TILE].append(on_canvas)
    return found


def write_tiles(
    folder: Path, canvas: Canvas, scenes: Mapping[Place, Sequence[Scene]], threads: int
) -> list[str]:
    """Where scenes overlap, the later one shows. Returns the tiles' names."""
    names, top = [], top_level(canvas)

    def save(level: int, place: Place, rgb: np.ndarray) -> np.ndarray:
        """Returns the tile at half its size."""
        names.append(name := f"{level}/{place[0]}_{place[1]}")
        bgr, options = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, QUALITY]
        (folder / f"{name}.jpg").write_bytes(cv2.imencode(".jpg", bgr, options)[1].tobytes())
        return cv2.resize(rgb, (TILE // 2, TILE // 2), interpolation=cv2.INTER_AREA)

    def finest(place: Place) -> tuple[Place, np.ndarray | None]:
        box = Box.square(TILE * place[0], TILE * place[1], TILE)
        pixels = blank(box)
        for scene in scenes[place]:
            paint(pixels, box, scene.read(box), box)
        fill_gaps(*pixels, BACKGROUND)
        return place, save(0, place, pixels[0]) if pixels[1].any() else None

    for level in range(top + 1):
        (folder / str(level)).mkdir(parents=True)
    # A parent is finished once its last child is, so few are open at a time.
    empty = np.full((TILE, TILE, 3), BACKGROUND, np.uint8)
    open_tiles: dict[tuple[int, Place], np.ndarray] = defaultdict(empty.copy)
    order = _in_order(scenes)
    last = {(up, (x >> up, y >> up)): (x, y) for x, y in order for up in range(1, top + 1)}
    with progress_bar("report", len(order) * TILE**2) as bar:
        for place, half in Workers(threads).map(finest, order):
            for level, (x, y), parent in _ancestors(place, top):
                if half is not None:
                    quarter = Box.square(x % 2 * len(half), y % 2 * len(half), len(half))
                    open_tiles[level, parent][quarter.within(Box.square(0, 0, TILE))] = half
                if last[level, parent] != place:
                    break
                done = open_tiles.pop((level, parent), None)
                half = None if done is None else save(level, parent, done)
            bar.update(TILE**2)
    return sorted(names)


def _ancestors(place: Place, top: int) -> Iterator[tuple[int, Place, Place]]:
    """Each level above a tile, with the child and the parent there."""
    x, y = place
    for level in range(1, top + 1):
        yield level, (x >> level - 1, y >> level - 1), (x >> level, y >> level)


def _in_order(scenes: Mapping[Place, Sequence[Scene]]) -> list[Place]:
    """Along a Z curve; but row by row if a file is in strips, which decode across its width."""
    distinct = {id(scene): scene for each in scenes.values() for scene in each}
    if any(scene.strip_bytes(1) for scene in distinct.values()):
        return sorted(scenes, key=lambda place: place[::-1])
    return sorted(scenes, key=lambda at: int(f"{at[0]:b}", 4) + 2 * int(f"{at[1]:b}", 4))
