"""Users' polygon files: finding the layer for each image."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from geodamage.errors import InputError, require
from geodamage.geo.files import PathLike, files_in, name_key, side_files, stamp
from geodamage.geo.grid import Grid
from geodamage.geo.layer import ClassRule, Layer, list_some, polygon_layers
from geodamage.geo.polygons import Polygons, describe_extent, search_bounds

SUFFIXES = (".gpkg", ".geojson", ".json", ".shp", ".zip", ".kml", ".kmz", ".fgb", ".gdb", ".gml")
SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
# A whole region's footprints are read only this far around each image.
MANY_FEATURES, SEARCH_METRES = 100_000, 1000


def _loose_key(name: str) -> str:
    """Geodatabases store `2017-x y` as `_2017_x_y`."""
    return re.sub(r"\W", "_", name_key(name)).strip("_")


def split_layer(source: str) -> tuple[str, str | None]:
    """The file and layer of `FILE:LAYER`; of anything else, itself and None."""
    path, _, layer = source.rpartition(":")
    is_layer = path and not Path(source).exists() and Path(path).exists()
    return (path, layer) if is_layer else (source, None)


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
    def open(
        cls, source: PathLike, rule: ClassRule | None = None, prefer: str | None = None
    ) -> "VectorSource":
        """`prefer` names the layer to take from a file that has several."""
        path, wanted = split_layer(str(source))
        require(Path(path).exists() or path.startswith("/vsi"), f"{path} does not exist.")
        require(
            not Path(path, "predictions").is_dir() or not Path(path, "damage.gpkg").exists(),
            f"{path} is a folder of results. Name a file in it, such as damage.gpkg.",
        )
        in_folder = Path(path).is_dir() and Path(path).suffix.lower() != ".gdb"
        files = map(str, files_in(Path(path), SUFFIXES)) if in_folder else [path]
        layers = [layer for file in files for layer in polygon_layers(file)]
        require(layers, f"{path} has no polygon layer.")
        if wanted is not None:
            names = ", ".join(layer.name for layer in layers)
            layers = [layer for layer in layers if name_key(layer.name) == name_key(wanted)]
            require(layers, f"{path} has no polygon layer named {wanted}. Its layers: {names}.")
        elif not in_folder and (named := [x for x in layers if name_key(x.name) == prefer]):
            layers = named
        elif not in_folder and any(layer.is_coverage for layer in layers):
            layers = damage_layers(layers)
        return cls(path, layers, in_folder, rule)

    @property
    def is_shared(self) -> bool:
        return len(self.layers) == 1 and not self.in_folder

    @property
    def files(self) -> list[str]:
        paths = sorted({layer.path for layer in self.layers})
        shapefiles = (path for path in paths if path.lower().endswith(".shp"))
        parts = [part for path in shapefiles for part in side_files(path, *SHAPEFILE_PARTS)]
        # Edits that QGIS has saved to an open GeoPackage are still in its log.
        logs = [Path(f"{path}-wal") for path in paths]
        return paths + [str(file) for file in parts + logs if file.exists() and file.stat().st_size]

    def stamp_for(self, image: str) -> str:
        layer = self.layer_for(image)
        return stamp(*VectorSource(layer.path, [layer], False, None).files) + layer.name

    @property
    def _names(self) -> list[str]:
        return [Path(layer.path).stem if self.in_folder else layer.name for layer in self.layers]

    @cached_property
    def _by_key(self) -> dict[Callable[[str], str], dict[str, list[Layer]]]:
        found: dict = {name_key: {}, _loose_key: {}}
        for name, layer in zip(self._names, self.layers, strict=True):
            for key, layers in found.items():
                layers.setdefault(key(name), []).append(layer)
        return found

    def layer_for(self, image: str) -> Layer:
        if self.is_shared:
            return self.layers[0]
        for key, layers in self._by_key.items():
            if found := layers.get(key(image)):
                listed = ", ".join(map(str, found))
                require(
                    len(found) == 1, f"Several layers are named like {image}: {listed}. Keep one."
                )
                return found[0]
        raise InputError(
            f"{self.path} has no {'file' if self.in_folder else 'layer'} named like the image "
            f"{image}. It has: {list_some(self._names)}. Rename one, "
            "or pick one for all images as FILE:LAYER."
        )

    def forget(self) -> None:
        self._read.clear()

    def for_image(self, image: str, grid: Grid) -> Polygons:
        layer = self.layer_for(image)
        require_crs(layer, image, grid)
        if self.rule is None and layer.info["features"] > MANY_FEATURES:
            around = grid.crop(grid.box.grow(round(SEARCH_METRES / grid.resolution)))
            return layer.read(bbox=tuple(search_bounds(around, layer.crs)))
        if layer not in self._read:
            self._read[layer] = layer.read(self.rule)
        return self._read[layer]


def damage_layers(layers: list[Layer]) -> list[Layer]:
    """Of a damage file: its one layer, or in a geodatabase the layer of each image."""
    ours = [layer for layer in layers if {"id", "confidence"} <= set(layer.info["fields"])]
    named = [layer for layer in layers if layer.name == "damage"]
    if layers[0].info["driver"] == "OpenFileGDB":
        return [layer for layer in ours if layer.name != "unassigned_damage"]
    return named


def require_crs(layer: Layer, image: str, grid: Grid) -> None:
    if not layer.has_crs and len(polygons := layer.read()):
        raise InputError(
            f"{layer} has no CRS: its polygons span "
            f"{describe_extent(polygons.bounds.reshape(-1, 2))} "
            f"and {image} spans {describe_extent(grid.outline())}. Assign the layer's CRS."
        )
