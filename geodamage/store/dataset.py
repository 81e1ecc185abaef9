"""Dataset folders. Each scene has its imagery once, with its objects and tiles as polygons."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely

from geodamage.errors import InputError
from geodamage.geo.box import Box, touching
from geodamage.geo.crs import reproject
from geodamage.geo.files import PathLike
from geodamage.geo.grid import Grid
from geodamage.geo.polygons import IGNORE, Polygons
from geodamage.geo.scene import Scene
from geodamage.geo.shapes import Shapes
from geodamage.store.geopackage import staged_package, write_layer
from geodamage.store.provenance import Provenance, require_format
from geodamage.store.staging import read_json, write_json

FORMAT, FORMAT_VERSION = "geodamage-dataset", 1
MANIFEST, IMAGE, LABELS, RECORD = "manifest.json", "image.tif", "labels.gpkg", "scene.json"
ABSENT, PRESENT, UNKNOWN = 0, 1, 255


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


@dataclass(frozen=True)
class Dataset:
    path: Path
    classes: list[str]
    resolution: float
    scenes: list[SceneRecord]
    provenance: dict[str, Any]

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
        return cls(
            folder, manifest["classes"], manifest["resolution"], scenes, manifest["provenance"]
        )

    @property
    def totals(self) -> dict[str, Any]:
        return {
            "tiles": sum(scene.tiles for scene in self.scenes),
            "background_tiles": sum(scene.background_tiles for scene in self.scenes),
            "objects": dict(sum((Counter(scene.objects) for scene in self.scenes), Counter())),
        }

    def load(self) -> list["LabelledScene"]:
        return [LabelledScene.open(self.path, record) for record in self.scenes]

    def save(self, provenance: Provenance) -> None:
        """Index the scenes, write the manifest, and only then drop scenes that it replaces."""
        self._write_index(provenance)
        content = {name: value for name, value in asdict(self).items() if name != "path"}
        write_json(
            self.path / MANIFEST, {"format": FORMAT, "format_version": FORMAT_VERSION} | content
        )
        in_use = {self.path / scene.folder for scene in self.scenes}
        for record in self.path.glob(f"scenes/*/{RECORD}"):
            if record.parent not in in_use:
                shutil.rmtree(record.parent)

    def _write_index(self, provenance: Provenance) -> None:
        layers = [
            pyogrio.raw.read(self.path / s.folder / LABELS, layer="tiles") for s in self.scenes
        ]
        crs, outlines, parts = layers[0][0]["crs"], [], []
        for scene, (meta, _, wkb, columns) in zip(self.scenes, layers, strict=True):
            found = dict(zip(meta["fields"], columns, strict=True))
            outlines.append(reproject(shapely.from_wkb(wkb), meta["crs"], crs))
            unknown = np.full(len(wkb), np.nan)
            parts.append(
                {"image": np.full(len(wkb), scene.name, object)}
                | {name: found[name] for name in ("col", "row", "classes")}
                | {f"{name}_m2": found.get(f"{name}_m2", unknown) for name in self.classes}
            )
        fields = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        with staged_package(self.path / "tiles.gpkg", provenance) as package:
            package.add("tiles", fields, shapely.to_wkb(np.concatenate(outlines)), crs)


def write_labels(
    folder: Path, grid: Grid, objects: Polygons, tiles: np.ndarray, pixels: dict[str, np.ndarray]
) -> None:
    """`objects` and the boxes in `tiles` are in pixels; `pixels` counts each class in each tile."""
    content = [", ".join(name for name in pixels if pixels[name][i]) for i in range(len(tiles))]
    fields = {"col": tiles[:, 0], "row": tiles[:, 1], "classes": np.array(content, object)}
    fields |= {f"{name}_m2": count * grid.pixel_area for name, count in pixels.items()}
    layers = {
        "tiles": (fields, shapely.box(*tiles.T)),
        "objects": ({"class": objects.classes}, objects.geometries),
    }
    for name, (columns, polygons) in layers.items():
        write_layer(
            folder / LABELS,
            name,
            columns,
            shapely.to_wkb(grid.polygons_to_world(polygons)),
            grid.crs,
        )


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
    scene: Scene
    tiles: np.ndarray  # boxes
    objects: np.ndarray  # polygons, in pixels
    object_classes: np.ndarray
    shapes: Shapes
    held_out: Shapes | None = None

    @classmethod
    def open(cls, dataset: Path, record: SceneRecord) -> "LabelledScene":
        folder = dataset / record.folder
        if not all((folder / name).is_file() for name in (IMAGE, LABELS)):
            raise InputError(f"{folder} lacks files. Copy the whole dataset, or tile it again.")
        scene = Scene.open(record.name, [str(folder / IMAGE)])
        *_, (left, top) = pyogrio.raw.read(
            folder / LABELS, "tiles", columns=["col", "row"], read_geometry=False
        )
        *_, wkb, (classes,) = pyogrio.raw.read(folder / LABELS, "objects")
        objects = scene.grid.polygons_to_pixels(shapely.from_wkb(wkb), scene.grid.crs)
        tiles = np.column_stack([left, top, left + record.size, top + record.size])
        return cls(record, scene, tiles, objects, classes, Shapes.of(objects))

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
                np.copyto(plane, np.uint8(UNKNOWN), where=unknown)
        return rgb, valid, labels
