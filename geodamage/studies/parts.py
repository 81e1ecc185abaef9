"""Writing some of a dataset's ground: as a dataset to learn from, or as images to test on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import shapely

from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.box import Box
from geodamage.geo.layer import valid_parts
from geodamage.geo.overlay import subtract
from geodamage.geo.polygons import IGNORE, Polygons
from geodamage.geo.scene import Scene
from geodamage.geo.shapes import Shapes
from geodamage.learn.split import Cell, ground_under
from geodamage.pipeline.tiling.choice import TileRule
from geodamage.pipeline.tiling.scene import SceneLabels, write_scene
from geodamage.store import geotiff
from geodamage.store.dataset import (
    HARD_NEGATIVE,
    RECORD,
    UNSURE,
    Dataset,
    LabelledScene,
    SceneRecord,
)
from geodamage.store.layer_writing import write_layer
from geodamage.store.provenance import Provenance
from geodamage.store.staging import MANIFEST, read_json, staged, write_json

Piece = tuple[LabelledScene, Scene, np.ndarray]


def write_dataset(
    folder: Path, source: Dataset, cells: Sequence[Cell], barred: Sequence[Cell], made: Provenance
) -> Path:
    """The cells are its tiles. It stores no pixel of the barred cells' ground, in any image."""
    if (kept := Dataset.find(folder)) and kept.provenance == asdict(made):
        return folder
    rule = TileRule(size := cells[0].box.width, size, 0, 0, paper=False, seed=0)

    def write(piece: Piece) -> SceneRecord:
        labelled, scene, tiles = piece
        path = folder / "scenes" / f"{scene.name}-{made.key[:10]}"
        if not (path / RECORD).exists():
            near = np.unique(shapely.STRtree(labelled.objects).query(shapely.box(*tiles.T))[1])
            objects = Polygons.plain(labelled.objects[near], scene.grid.crs)
            objects = replace(objects, classes=labelled.object_classes[near])
            labels = SceneLabels.on_tiles(scene, objects, labelled.record.classes, tiles, 0)
            write_scene(path, scene, labels, rule, made, 1)
        return replace(SceneRecord(**read_json(path / RECORD)), source=labelled.record.source)

    records = list(Workers(thread_count()).map(write, _pieces(cells, barred)))
    replace(source, path=folder, scenes=records, provenance=asdict(made)).save(made)
    return folder


def write_images(folder: Path, cells: Sequence[Cell], made: Provenance) -> Path:
    """`images/`, `labels/` and for pairs `before/`, with all but the cells masked."""
    if read_json(folder / MANIFEST) == asdict(made):
        return folder

    def write(piece: Piece) -> None:
        labelled, scene, _ = piece
        images = {"images": scene.after} | ({"before": scene.before} if scene.earlier else {})
        for kind, image in images.items():
            path = draft / kind / f"{scene.name}.tif"
            geotiff.save_image(path, image, image.grid, geotiff.scene_tiles(image), made, {})
        kept = labelled.object_classes != HARD_NEGATIVE
        wkb = shapely.to_wkb(scene.grid.polygons_to_world(labelled.objects[kept]))
        names = [IGNORE if x.startswith(UNSURE) else x for x in labelled.object_classes[kept]]
        path = draft / "labels" / f"{scene.name}.gpkg"
        write_layer(path, "labels", {"class": np.array(names, object)}, wkb, scene.grid.crs)

    with staged(folder) as draft:
        (draft / "labels").mkdir(parents=True)
        list(Workers(thread_count()).map(write, _pieces(cells, [])))
        write_json(draft / MANIFEST, asdict(made))
    return folder


def _pieces(cells: Sequence[Cell], barred: Sequence[Cell]) -> Iterator[Piece]:
    by_scene: dict[int, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_scene[id(cell.scene)].append(cell)
    barred_on = ground_under(barred)
    for own in by_scene.values():
        labelled, tiles = own[0].scene, np.array(sorted(cell.box for cell in own))
        squares, others = shapely.box(*tiles.T), barred_on(labelled)
        left = subtract(squares, others, shapely.STRtree(others).query(squares))
        assert isinstance(labelled.scene, Scene)
        scene = replace(labelled.scene, boundary=Shapes.of(valid_parts(left)[0]))
        if any(scene.valid(Box(*tile)).any() for tile in tiles.tolist()):
            yield labelled, scene, tiles
