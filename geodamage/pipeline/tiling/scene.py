"""Writing one scene of a dataset."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import cv2
import numpy as np
import shapely

from geodamage.geo.blocks import Workers
from geodamage.geo.box import Box, touching
from geodamage.geo.memory import release_memory
from geodamage.geo.mosaic import fill_gaps
from geodamage.geo.polygons import IGNORE, Polygons
from geodamage.geo.raster import raster_session
from geodamage.geo.resample import CELL
from geodamage.geo.scene import Scene
from geodamage.geo.shapes import Shapes
from geodamage.pipeline.tiling.choice import TileRule, choose_tiles
from geodamage.progress import progress_bar
from geodamage.store import geotiff
from geodamage.store.dataset import (
    BEFORE,
    HARD_NEGATIVE,
    IMAGE,
    NOT,
    RECORD,
    UNSURE,
    SceneRecord,
    write_labels,
)
from geodamage.store.provenance import Provenance
from geodamage.store.staging import staged, write_json

STORED_TILE = 256  # training reads small windows at random


@dataclass(frozen=True)
class SceneLabels:
    """A scene's objects and tiles, in far less memory than their polygons take."""

    shapes: dict[str, Shapes]  # of each class to learn
    wkb: np.ndarray  # of every object, in the scene's CRS
    classes: np.ndarray
    tiles: np.ndarray  # those that hold an object come first
    labelled: int

    @classmethod
    def of(
        cls, scene: Scene, objects: Polygons, classes: Sequence[str], rule: TileRule
    ) -> "SceneLabels":
        shown = [*classes, *(NOT + name for name in classes), HARD_NEGATIVE]
        hidden = [IGNORE, *(UNSURE + name for name in classes)]
        objects = objects[np.isin(objects.classes, shown + hidden)]
        labelled, background = choose_tiles(
            scene, objects.geometries[np.isin(objects.classes, shown)], rule
        )
        return cls.on_tiles(
            scene, objects, classes, np.vstack([labelled, background]), len(labelled)
        )

    @classmethod
    def on_tiles(
        cls,
        scene: Scene,
        objects: Polygons,
        classes: Sequence[str],
        tiles: np.ndarray,
        labelled: int,
    ) -> "SceneLabels":
        about = {name: np.isin(objects.classes, [name, NOT + name]) for name in classes}
        shapes = {name: Shapes.of(objects.geometries[rows]) for name, rows in about.items()}
        wkb = shapely.to_wkb(scene.grid.polygons_to_world(objects.geometries))
        return cls(shapes, wkb, objects.classes, tiles, labelled)


def write_scene(
    path: Path,
    scene: Scene,
    labels: SceneLabels,
    rule: TileRule,
    provenance: Provenance,
    threads: int,
) -> None:
    release_memory()
    tiles = labels.tiles
    with raster_session(threads, scene.strip_bytes(3 * CELL)), staged(path) as draft:
        draft.mkdir()
        shapes, before = list(labels.shapes.values()), scene.before if scene.earlier else None
        seen, *content = _write_imagery(draft / IMAGE, scene.after, before, tiles, shapes, threads)
        if before:
            _write_imagery(draft / BEFORE, before, None, tiles, [], threads)
        release_memory()
        if len(tiles) and not seen.any():
            raise scene.no_pixels_error()
        has_object = np.any(content, axis=0)
        # A tile on a hard negative is background too.
        first_background = 0 if HARD_NEGATIVE in labels.classes else labels.labelled
        keep = has_object | ((np.arange(len(tiles)) >= first_background) & (seen > 0))
        pixels = [count[keep] for count in content]
        write_labels(draft, scene.grid.crs, labels.wkb, labels.classes, tiles[keep], pixels)
        record = SceneRecord(
            name=scene.name,
            folder=f"scenes/{path.name}",
            classes=list(labels.shapes),
            size=rule.size,
            min_overlap=rule.min_overlap,
            cut_objects="absent" if rule.paper else "unknown",
            tiles=int(keep.sum()),
            background_tiles=int((keep & ~has_object).sum()),
            objects=dict(
                sorted(Counter(c for c in labels.classes if not c.startswith(UNSURE)).items())
            ),
            provenance=asdict(provenance),
            source=scene.stamp,
            reviewed=rule.reviewed,
            paired=before is not None,
        )
        write_json(draft / RECORD, asdict(record))


def _write_imagery(
    path: Path,
    scene: Scene,
    partner: Scene | None,
    tiles: np.ndarray,
    shapes: Sequence[Shapes],
    threads: int,
) -> np.ndarray:
    """Store the pixels under the tiles. Returns their counts of valid and of class pixels."""
    counts = np.zeros((1 + len(shapes), len(tiles)), np.int64)

    def read(block: Box) -> list[tuple[list[geotiff.Tile], np.ndarray, np.ndarray]]:
        found, in_block = [], touching(tiles, block)
        nearby = [each.near(block) for each in shapes]
        for cell in block.split(CELL):
            if len(near := in_block[touching(tiles[in_block], cell)]):
                rgb, valid = scene.read(cell)
                valid &= _under(tiles[near], cell) & (partner is None or partner.valid(cell))
                fill_gaps(rgb, valid, (0, 0, 0))
                masks = [valid, *(each.mask(cell) & valid for each in nearby)]
                sums = np.array([_box_sums(mask, cell, tiles[near]) for mask in masks])
                found.append((geotiff.image_tiles(cell, rgb, valid), near, sums))
        return found

    def stored() -> Iterator[geotiff.Tile]:
        blocks = [block for block in scene.blocks() if len(touching(tiles, block))]
        with progress_bar(scene.name, sum(block.area for block in blocks)) as bar:
            for block, cells in zip(blocks, Workers(threads).map(read, blocks), strict=True):
                for pixels, near, sums in cells:
                    counts[:, near] += sums
                    yield from pixels
                bar.update(block.area)

    options = {"blockxsize": STORED_TILE, "blockysize": STORED_TILE, "num_threads": threads}
    geotiff.write_image(path, scene.grid, stored(), geotiff.scene_tags(scene), **options)
    return counts


def _under(tiles: np.ndarray, cell: Box) -> np.ndarray:
    mask = np.zeros(cell.shape, bool)
    for left, top, right, bottom in (tiles - np.tile(cell[:2], 2)).clip(0).tolist():
        mask[top:bottom, left:right] = True
    return mask


def _box_sums(mask: np.ndarray, cell: Box, boxes: np.ndarray) -> np.ndarray:
    total = cv2.integral(mask.view(np.uint8))
    left, top, right, bottom = (
        (boxes - np.tile(cell[:2], 2)).clip(0, np.tile(cell.shape[::-1], 2)).T
    )
    return total[bottom, right] - total[top, right] - total[bottom, left] + total[top, left]
