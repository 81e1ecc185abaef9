"""Layers added to a file geodatabase, leaving whatever else it holds untouched."""

import hashlib
import json
import re
import shutil
import struct
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from geodamage.errors import require
from geodamage.geo.layer_list import GEODATABASE_TAGS, geodatabase_tables, geodatabase_tags
from geodamage.store.layer_writing import write_layer
from geodamage.store.provenance import TAG, Provenance
from geodamage.store.staging import free_space, staged

DRIVER, CONTENT = "OpenFileGDB", "GEODAMAGE_CONTENT"
MAX_NAME = 160
INDEX_PAGE = 4096  # a spatial index is whole pages, then a short trailer
RESERVED = (
    "add alter and as asc between by column create date delete desc drop exists for from in insert "
    "into is like not null objectid or order select set table update values where"
)


def is_geodatabase(path: Path) -> bool:
    return path.suffix.lower() == ".gdb"


def legal_name(name: str) -> str:
    """What ArcGIS would call a layer: `2017-x y` becomes `_2017_x_y`."""
    name = re.sub(r"\W", "_", unicodedata.normalize("NFC", name))
    name = f"_{name}" if re.match(r"\d|(gdb|sde|delta)_", name, re.I) else name
    return (f"{name}_" if name.lower() in RESERVED.split() else name)[:MAX_NAME]


def toolbox_name(name: str) -> str:
    """The toolbox spells its classes `Decking` and `Hole`."""
    return name[:1].upper() + name[1:]


def unedited(path: Path, layer: str) -> Provenance | None:
    tags = geodatabase_tags(str(path)).get(layer.casefold(), {})
    return (
        Provenance.parse(tags.get(TAG)) if tags and tags[CONTENT] == _content(path, layer) else None
    )


def _content(path: Path, layer: str) -> str:
    """A table's rows are in one file, numbered by its place in the catalogue."""
    number = geodatabase_tables(str(path))[layer.casefold()][0]
    with (path / f"a{number:08x}.gdbtable").open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class GeodatabaseWriter:
    """Takes what a GeoPackage's writer does. A table holds what that keeps as layer metadata."""

    def __init__(self, path: Path, provenance: Provenance) -> None:
        self.path, self.tags = path, {TAG: provenance.text}
        self.layers: list[str] = []

    def add(self, layer: str, fields: Mapping[str, Any], *content: Any, **options: Any) -> None:
        """Replace the layer on the first call, and extend it on later ones."""
        columns = {name: _narrowed(np.asarray(values)) for name, values in fields.items()}
        options["layer_options"] = {}
        if any(column.dtype == np.int64 for column in columns.values()):
            options["layer_options"] = {"TARGET_ARCGIS_VERSION": "ARCGIS_PRO_3_2_OR_LATER"}
        if "objectid" in map(str.casefold, columns):  # the user's own ids may not suit ArcGIS's
            options["layer_options"]["FID"] = "OBJECTID_1"
        again = (layer := legal_name(layer)) in self.layers
        self._write(layer, columns, *content, append=again, **options)
        self.layers += [] if again else [layer]

    def add_style(self, layer: str, qml: str) -> None:
        """A geodatabase holds no styles."""

    def remove(self, layer: str) -> None:
        """Empty a layer of an earlier result, unless it was edited. pyogrio cannot drop one."""
        if unedited(self.path, layer):
            self.add(layer, {"outdated": np.empty(0, bool)})

    def finish(self) -> None:
        tags = geodatabase_tags(str(self.path)).copy()
        for layer in self.layers:
            tags[layer.casefold()] = self.tags | {CONTENT: _content(self.path, layer)}
        rows = {"layer": list(tags), "tags": [json.dumps(each) for each in tags.values()]}
        self._write(GEODATABASE_TAGS, rows)

    def _write(self, *content: Any, **options: Any) -> None:
        """GDAL reports nothing if the disk fills while it closes a table."""
        before = _file_states(self.path)
        write_layer(self.path, *content, driver=DRIVER, **options)
        changed = [file for file, _, _ in _file_states(self.path) - before]
        if not free_space(self.path) or not all(map(_is_whole, changed)):
            raise OSError("part of a table is missing")


def _file_states(path: Path) -> set[tuple[Path, int, int]]:
    return {(file, file.stat().st_size, file.stat().st_mtime_ns) for file in path.glob("a*")}


def _is_whole(file: Path) -> bool:
    """Whether it is as long as its header or its pages imply."""
    size = file.stat().st_size
    with file.open("rb") as stream:
        header = stream.read(32).ljust(32, b"\xff")
    if file.suffix == ".gdbtable":
        return size >= struct.unpack_from("<Q", header, 24)[0]
    if file.suffix == ".gdbtablx":
        blocks, _, width = struct.unpack_from("<3I", header, 4)
        return size >= 32 + 1024 * blocks * width
    return size % INDEX_PAGE > 0 if file.suffix == ".spx" else size > 0


def _narrowed(column: np.ndarray) -> np.ndarray:
    """ArcGIS before Pro 3.2 has no 64-bit integers."""
    fits = column.dtype == np.int64 and (abs(column) < 2**31).all()
    return column.astype(np.int32) if fits else column


@contextmanager
def staged_geodatabase(path: Path, provenance: Provenance) -> Iterator[GeodatabaseWriter]:
    require(not path.is_file(), f"{path} is a file, and a geodatabase is a folder.")
    require(
        not any(path.glob("*.lock")),
        f"{path} is open in ArcGIS. Close it there, or else delete its .lock files.",
    )
    with staged(path) as draft:
        if any(path.glob("*")):
            shutil.copytree(path, draft)
        yield (writer := GeodatabaseWriter(draft, provenance))
        writer.finish()
