"""Dataset folders. Each scene has its imagery once, with its objects and tiles as polygons."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyogrio
import shapely

from geodamage.errors import InputError
from geodamage.geo.box import Box, touching
from geodamage.geo.files import PathLike, digest
from geodamage.geo.polygons import IGNORE
from geodamage.geo.reduced import ReducedScene
from geodamage.geo.scene import Scene
from geodamage.geo.shapes import Shapes
from geodamage.geo.source import Source
from geodamage.store.card import EDGE
from geodamage.store.geopackage import BatchedLayer, staged_package
from geodamage.store.layer_writing import write_layer
from geodamage.store.provenance import Provenance, require_format
from geodamage.store.staging import MANIFEST, discard, read_json, write_json

FORMAT, FORMAT_VERSION = "geodamage-dataset", 2
IMAGE, BEFORE, LABELS, RECORD = "image.tif", "before.tif", "labels.gpkg", "scene.json"
ABSENT, PRESENT, UNKNOWN = 0, 1, 255
BATCH = 10_000
EDGE_METRES, EDGE_PIXELS = 0.3, (2, 6)  # the width of a rim, and its limits
NOT = "not: "  # before a class, it marks an object that a reviewer rejected
UNSURE = "unsure: "  # and this, ground where a teacher was in doubt about it
HARD_NEGATIVE = "hard negative"  # what a teacher nearly took for a class that is absent


@dataclass(frozen=True)
class SceneRecord:
    name: str
    folder: str
    classes: list[str]  # those that were labelled here; any other is unknown
    size: int
    min_overlap: float
    cut_objects: str  # what an object under min_overlap becomes: "unknown" or "absent"
    tiles: int
    background_tiles: int
    objects: dict[str, int]
    provenance: dict[str, Any]
    source: str = ""  # a stamp of its imagery's files
    reviewed: bool = False  # ground under no object is unknown, and not background
    paired: bool = False  # it has the imagery from before too


@dataclass(frozen=True)
class Dataset:
    path: Path
    classes: list[str]
    resolution: float
    scenes: list[SceneRecord]
    provenance: dict[str, Any]
    units: str = "m"

    @classmethod
    def open(cls, path: PathLike) -> "Dataset":
        folder = Path(path).parent if Path(path).name == MANIFEST else Path(path)
        if (dataset := cls.find(folder)) is None:
            raise InputError(
                f"{folder} is not a dataset: it lacks the {MANIFEST} that geodamage tile writes "
                "on success. Run geodamage tile first."
            )
        return dataset

    @classmethod
    def find(cls, folder: Path) -> "Dataset | None":
        manifest = read_json(folder / MANIFEST)
        if manifest.get("format") != FORMAT:
            return None
        require_format(folder, manifest["format_version"], FORMAT_VERSION)
        scenes = [SceneRecord(**scene) for scene in manifest["scenes"]]
        fields = {name: manifest[name] for name in ("classes", "resolution", "provenance")}
        return cls(folder, **fields, scenes=scenes, units=manifest.get("units", "m"))

    @property
    def totals(self) -> dict[str, Any]:
        return {
            "tiles": sum(scene.tiles for scene in self.scenes),
            "background_tiles": sum(scene.background_tiles for scene in self.scenes),
            "objects": dict(sum((Counter(scene.objects) for scene in self.scenes), Counter())),
        }

    @property
    def paired(self) -> bool:
        return all(scene.paired for scene in self.scenes)

    def load(self, paired: bool = False) -> list["LabelledScene"]:
        return [LabelledScene.open(self.path, record, paired) for record in self.scenes]

    def save(self, provenance: Provenance) -> None:
        """Index the scenes, write the manifest, and only then drop scenes that it replaces."""
        self._write_index(provenance)
        content = {name: value for name, value in asdict(self).items() if name != "path"}
        write_json(
            self.path / MANIFEST, {"format": FORMAT, "format_version": FORMAT_VERSION} | content
        )
        in_use = {self.path / scene.folder for scene in self.scenes}
        stored = {record.parent for record in self.path.glob(f"scenes/*/{RECORD}")}
        discard(stored - in_use, self.path)

    def _write_index(self, provenance: Provenance) -> None:
        fields = {"image": object, "col": np.int32, "row": np.int32, "classes": object}
        fields |= {f"{name}_m2": float for name in self.classes}
        grids = [Source.open(str(self.path / s.folder / IMAGE)).raster.grid for s in self.scenes]
        with staged_package(self.path / "tiles.gpkg", provenance) as package:
            layer = BatchedLayer(package, "tiles", fields, grids[0].crs)
            for scene, grid in zip(self.scenes, grids, strict=True):
                for start in range(0, scene.tiles, BATCH):
                    tiles, pixels = _read_tiles(
                        self.path, scene, skip_features=start, max_features=BATCH
                    )
                    counts = dict(zip(scene.classes, pixels, strict=True))
                    content = [", ".join(compress(scene.classes, row)) for row in pixels.T.tolist()]
                    areas = [counts.get(name, np.nan) * grid.pixel_area for name in self.classes]
                    outlines = grid.polygons_to_world(shapely.box(*tiles.T), layer.crs)
                    layer.add(outlines, scene.name, *tiles.T[:2], content, *areas)
            layer.flush()


def write_labels(
    folder: Path,
    crs: str,
    wkb: np.ndarray,
    classes: np.ndarray,
    tiles: np.ndarray,
    pixels: Sequence[np.ndarray],
) -> None:
    """`tiles` holds boxes, and `pixels` counts each class in each of them."""
    counts = {f"pixels_{number}": count for number, count in enumerate(pixels, 1)}
    write_layer(folder / LABELS, "tiles", {"col": tiles[:, 0], "row": tiles[:, 1]} | counts)
    write_layer(folder / LABELS, "objects", {"class": classes}, wkb, crs)


def _read_tiles(dataset: Path, record: SceneRecord, **part: int) -> tuple[np.ndarray, np.ndarray]:
    """Boxes, and a row of pixel counts for each of the scene's classes."""
    left, top, *pixels = pyogrio.raw.read(dataset / record.folder / LABELS, "tiles", **part)[3]
    return np.column_stack([left, top, left + record.size, top + record.size]), np.array(pixels)


def share_in_tiles(polygons: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    """The share of each polygon's area that lies in the box at the same place in `tiles`."""
    bounds = shapely.bounds(polygons).reshape(-1, 4)
    cut = np.flatnonzero(((bounds[:, :2] < tiles[:, :2]) | (bounds[:, 2:] > tiles[:, 2:])).any(1))
    share = np.ones(len(polygons))
    parts = shapely.intersection(polygons[cut], shapely.box(*tiles[cut].T))
    share[cut] = shapely.area(parts) / shapely.area(polygons[cut])
    return share.round(6)  # so that an exact half survives a change of CRS


@dataclass(frozen=True)
class LabelledScene:
    record: SceneRecord
    scene: Scene | ReducedScene
    tiles: np.ndarray  # boxes
    objects: np.ndarray  # polygons, in pixels
    object_classes: np.ndarray
    shapes: Shapes
    pixels: dict[str, np.ndarray]  # of each class, in each tile
    dataset: Path
    held_out: Shapes | None = None

    @classmethod
    def open(cls, dataset: Path, record: SceneRecord, paired: bool) -> "LabelledScene":
        folder = dataset / record.folder
        if not all((folder / name).is_file() for name in (IMAGE, LABELS, *[BEFORE] * paired)):
            raise InputError(f"{folder} lacks files. Copy the whole dataset, or tile it again.")
        scene = Scene.open(record.name, [str(folder / IMAGE)])
        if paired:
            scene = replace(scene, earlier=Scene.open(record.name, [str(folder / BEFORE)]).mosaics)
        tiles, counts = _read_tiles(dataset, record)
        *_, wkb, (classes,) = pyogrio.raw.read(folder / LABELS, "objects")
        objects = scene.grid.polygons_to_pixels(shapely.from_wkb(wkb), scene.grid.crs)
        pixels = dict(zip(record.classes, counts, strict=True))
        return cls(record, scene, tiles, objects, classes, Shapes.of(objects), pixels, dataset)

    @property
    def identity(self) -> str:
        """Its name and rough place, which outlast a copy of the imagery and new labels."""
        grid = self.scene.grid
        if grid.in_pixels:
            return self.record.source
        return digest([self.record.name, grid.site.round(2).tolist()])

    def reduced(self, factor: int) -> "LabelledScene":
        assert isinstance(self.scene, Scene)
        objects = shapely.transform(self.objects, lambda points: points / factor)
        return replace(
            self,
            scene=ReducedScene(self.scene, factor),
            tiles=self.tiles // factor,
            objects=objects,
            shapes=Shapes.of(objects),
        )

    def without(self, ground: np.ndarray) -> "LabelledScene":
        """The scene with some polygons, in pixels, blanked in every read."""
        return replace(self, held_out=Shapes.of(ground))

    def read(
        self, box: Box, classes: Sequence[str], tile: Box | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """RGB, validity, and a plane of labels per class. With `tile`, by that tile's rule."""
        rgb, valid = self.scene.read(box)
        if self.held_out is not None:
            valid &= ~self.held_out.mask(box)
        near = touching(self.shapes.bounds, box)
        names, drawn = self.object_classes[near], np.ones(len(near), bool)
        if tile is not None and self.record.min_overlap:
            in_tile = np.zeros_like(valid)
            in_tile[(tile & box).within(box)] = True
            valid &= in_tile
            share = share_in_tiles(self.objects[near], np.tile(tile, (len(near), 1)))
            drawn = share >= self.record.min_overlap
        labels = np.full((len(classes), *box.shape), UNKNOWN, np.uint8)
        unknown = ~valid | self.shapes.mask(box, near[names == IGNORE])
        for plane, name in zip(labels, classes, strict=True):
            if name in self.record.classes:
                plane[:] = self.shapes.mask(box, near[(names == name) & drawn])
                if self.record.cut_objects == "unknown" and not drawn.all():
                    plane[self.shapes.mask(box, near[names == name]) & (plane == ABSENT)] = UNKNOWN
                if len(doubts := near[names == UNSURE + name]):
                    plane[self.shapes.mask(box, doubts)] = UNKNOWN
                if self.record.reviewed:
                    rejected = self.shapes.mask(box, near[names == NOT + name])
                    plane[(plane == ABSENT) & ~rejected] = UNKNOWN
                np.copyto(plane, np.uint8(UNKNOWN), where=unknown)
            elif (whole := name.removeprefix(EDGE)) in self._outlined:
                known = labels[classes.index(whole)] != UNKNOWN
                np.copyto(plane, self._rims(box, near[names == whole], valid), where=known)
        return rgb, valid, labels

    @cached_property
    def _outlined(self) -> list[str]:
        """The classes with true outlines. A teacher's would pass on the houses that it merged."""
        return [name for name in self.record.classes if UNSURE + name not in self.object_classes]

    def _rims(self, box: Box, chosen: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Just inside each object's outline, but not where the imagery's edge cuts it."""
        runs = self.shapes.runs(box, chosen)
        number = np.zeros(box.shape, np.float32)
        number[inside := runs.mask()] = np.repeat(runs.owner + 1, runs.lengths)
        width = int(np.clip(round(EDGE_METRES / self.scene.grid.resolution), *EDGE_PIXELS))
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * width + 1,) * 2)
        lowest = cv2.erode(np.where(valid, number, np.float32(np.inf)), disc)
        return inside & (cv2.dilate(number, disc) > lowest)
