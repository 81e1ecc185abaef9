"""Users' polygon files: finding the layer for an image, and cleaning what is in it."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely

from geodamage.errors import InputError, require
from geodamage.geo.crs import is_on_earth, parse_crs
from geodamage.geo.files import PathLike, files_in, stamp
from geodamage.geo.grid import Grid
from geodamage.geo.layer_list import list_layers, reading
from geodamage.geo.polygons import IGNORE, Polygons, class_name, describe_extent
from geodamage.geo.runs import expand
from geodamage.progress import log

SUFFIXES = (".gpkg", ".geojson", ".json", ".shp", ".zip", ".kml", ".kmz", ".fgb", ".gdb", ".gml")
SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
CLASS_FIELDS = ("class", "classname", "class_name")
PARTS_PER_FEATURE = 1 << 24


@dataclass(frozen=True)
class ClassRule:
    """How features get their class."""

    field: str | None = None
    renames: Mapping[str, str] | None = None
    only_class: str | None = None  # for a layer with no class field
    or_usual_field: bool = False  # `field` was named for another file, and this one may lack it

    @classmethod
    def of(
        cls, field: str | None, renames: Mapping[str, str] | None, classes: Sequence[str]
    ) -> "ClassRule":
        require(not isinstance(classes, str), "classes takes a list of names.")
        return cls(field, renames, class_name(classes[0]) if len(classes) == 1 else None)

    def rename(self, value: object) -> str:
        renames = {class_name(old): class_name(new) for old, new in (self.renames or {}).items()}
        return renames.get(class_name(value), class_name(value))


@dataclass(frozen=True)
class Layer:
    path: str
    name: str
    address: str

    def __str__(self) -> str:
        return self.path if self.name == Path(self.path).stem else f"{self.path}:{self.name}"

    @cached_property
    def info(self) -> dict[str, Any]:
        with reading(self.path):
            return pyogrio.read_info(self.address, layer=self.name)

    @cached_property
    def crs(self) -> str:
        return parse_crs(self.info["crs"] or "EPSG:4326")  # `require_crs` refuses a missing one

    def read(self, rule: ClassRule | None = None, **filters: Any) -> Polygons:
        info = self.info
        class_field = None if rule is None else self._class_field(info, rule)
        with reading(self.path):
            _, fids, wkb, values = pyogrio.raw.read(
                self.address,
                layer=self.name,
                columns=[class_field] if class_field else [],
                force_2d=True,
                return_fids=True,
                **filters,
            )
        geometries, feature = self._clean(shapely.from_wkb(wkb, on_invalid="fix"))
        if class_field and rule:
            classes = self._classes(values[0], rule)[feature]
        else:
            classes = np.full(len(feature), rule and rule.only_class, object)
        part = np.arange(len(feature)) - np.searchsorted(feature, feature)
        return Polygons(
            str(self), self.crs, geometries, classes, fids[feature] * PARTS_PER_FEATURE + part
        )

    def _class_field(self, info: dict[str, Any], rule: ClassRule) -> str | None:
        fields = {name.strip().casefold(): name for name in info["fields"]}
        wanted = [rule.field.strip().casefold()] if rule.field else []
        wanted += CLASS_FIELDS if rule.or_usual_field or not rule.field else ()
        found = next((fields[name] for name in wanted if name in fields), None)
        require(
            found or (rule.only_class and not rule.field) or info["features"] == 0,
            f"{self} has no field named {rule.field or 'class or ClassName'}. Its fields: "
            f"{', '.join(info['fields']) or 'none'}. Name one with --class-field, "
            "or give all polygons one class with --class.",
        )
        return found

    def _classes(self, values: np.ndarray, rule: ClassRule) -> np.ndarray:
        texts = [None if value != value else value for value in values.tolist()]  # NaN is null
        names = {text: rule.rename(text) for text in set(texts)}
        classes = np.array([names[text] for text in texts], object)
        if (blank := classes == "").any():
            log.warning(
                f"{self}: {blank.sum()} polygons have no class and are treated as {IGNORE}."
            )
            classes[blank] = IGNORE
        return classes

    def _clean(self, geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Single valid polygons, and the feature that each came from."""
        # Split first: mending a multipolygon whole would cancel its parts where they overlap.
        polygons, feature = _single_polygons(geometries)
        if (broken := ~shapely.is_valid(polygons)).any():
            log.info(f"{self}: mended {broken.sum()} invalid polygons.")
            polygons[broken] = shapely.make_valid(polygons[broken], method="structure")
            polygons, which = _single_polygons(polygons)
            feature = feature[which]
        if dropped := len(geometries) - len(np.unique(feature)):
            log.warning(f"{self}: dropped {dropped} features that are null, empty or not polygons.")
        return polygons, feature


def _single_polygons(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    feature = np.arange(len(geometries))
    while (many := shapely.get_type_id(geometries) > shapely.GeometryType.POLYGON).any():
        counts = np.where(many, shapely.get_num_geometries(geometries), 1)
        part, which = expand(np.zeros_like(counts), counts)
        geometries, feature = shapely.get_geometry(geometries[which], part), feature[which]
    keep = shapely.get_type_id(geometries) == shapely.GeometryType.POLYGON
    keep &= ~shapely.is_empty(geometries)
    return geometries[keep], feature[keep]


def polygon_layers(path: str) -> list[Layer]:
    return [
        Layer(path, name, address)
        for name, kind, address in list_layers(path)
        if kind and not re.search("point|linestring", kind, re.I)
    ]


def _exact_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _loose_key(name: str) -> str:
    """Geodatabases store `2017-x y` as `_2017_x_y`."""
    return re.sub(r"\W", "_", _exact_key(name)).lstrip("_")


@dataclass
class VectorSource:
    """One layer for all images, a layer per image, or a folder of files named like the images.

    `FILE:LAYER` picks one layer of a file.
    """

    path: str
    layers: list[Layer]
    in_folder: bool
    rule: ClassRule | None
    _read: dict[Layer, Polygons] = field(default_factory=dict)

    @classmethod
    def open(cls, source: PathLike, rule: ClassRule | None = None) -> "VectorSource":
        path, wanted = str(source), None
        if not Path(path).exists() and Path(path.rpartition(":")[0] or path).exists():
            path, _, wanted = path.rpartition(":")
        require(Path(path).exists() or path.startswith("/vsi"), f"{path} does not exist.")
        in_folder = Path(path).is_dir() and Path(path).suffix.lower() != ".gdb"
        files = map(str, files_in(Path(path), SUFFIXES)) if in_folder else [path]
        layers = [layer for file in files for layer in polygon_layers(file)]
        require(layers, f"{path} has no polygon layer.")
        if wanted is not None:
            names = ", ".join(layer.name for layer in layers)
            layers = [layer for layer in layers if _exact_key(layer.name) == _exact_key(wanted)]
            require(layers, f"{path} has no polygon layer named {wanted}. Its layers: {names}.")
        elif {layer.name for layer in layers} == {"damage", "coverage"}:
            layers = [layer for layer in layers if layer.name == "damage"]
        return cls(path, layers, in_folder, rule)

    @property
    def is_shared(self) -> bool:
        return len(self.layers) == 1 and not self.in_folder

    @property
    def files(self) -> list[str]:
        paths = sorted({layer.path for layer in self.layers})
        parts = [
            Path(p).with_suffix(s) for p in paths if p.endswith(".shp") for s in SHAPEFILE_PARTS
        ]
        # Edits that QGIS has saved to an open GeoPackage are still in its log.
        logs = [Path(f"{path}-wal") for path in paths]
        return paths + [str(file) for file in parts + logs if file.exists() and file.stat().st_size]

    def stamp_for(self, image: str) -> str:
        layer = self.layer_for(image)
        return stamp(*VectorSource(layer.path, [layer], False, None).files) + layer.name

    def layer_for(self, image: str) -> Layer:
        if self.is_shared:
            return self.layers[0]
        names = [Path(layer.path).stem if self.in_folder else layer.name for layer in self.layers]
        for key in (_exact_key, _loose_key):
            found = [self.layers[i] for i, name in enumerate(names) if key(name) == key(image)]
            if found:
                listed = ", ".join(map(str, found))
                require(
                    len(found) == 1, f"Several layers are named like {image}: {listed}. Keep one."
                )
                return found[0]
        raise InputError(
            f"{self.path} has no {'file' if self.in_folder else 'layer'} named like the image "
            f"{image}. It has: {_some(names)}. Rename one, "
            "or pick one for all images as FILE:LAYER."
        )

    def for_image(self, image: str, grid: Grid) -> Polygons:
        layer = self.layer_for(image)
        if layer not in self._read:
            polygons = layer.read(self.rule)
            require_crs(layer, image, grid)
            self._read[layer] = polygons
        return self._read[layer]


def require_crs(layer: Layer, image: str, grid: Grid) -> None:
    crs = layer.info["crs"]
    if not (crs and is_on_earth(crs)) and len(polygons := layer.read()):
        raise InputError(
            f"{layer} has no CRS: its polygons span "
            f"{describe_extent(polygons.bounds.reshape(-1, 2))} "
            f"and {image} spans {describe_extent(grid.outline())}. Assign the layer's CRS."
        )


def _some(names: Sequence[str], limit: int = 20) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if names[limit:] else "")
